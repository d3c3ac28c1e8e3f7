"""Workloads with a side effect or Python state, and the backends that each must block."""

import textwrap
from typing import NamedTuple

from bench.registry import BACKENDS
from support.backends import TRAINING_BACKENDS
from support.paths import find_workload

TEMPLATE = """\
import collections, dataclasses, itertools, logging, math, random, time
import numpy as np, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
class Net(nn.Module):
    def forward(self, x):
        h = self.hidden(x).tanh()
{forward}
        return self.head(h)
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(8, 16), nn.Linear(16, 3)
{constructor}
def model(): return Net()
def data(): return torch.randn(384, 8), torch.randint(3, (384,))
def optimizer(parameters): return torch.optim.SGD(parameters, lr=0.1)
{module}
"""
METHOD_INDENT = " " * 8
TRANSLATED = tuple(name for name in TRAINING_BACKENDS if BACKENDS[name].needs_graph)
CAPTURED = ("torch-wholestep", "torch-aoti", "torch-export", "torch-script", "xla-loop", "iree-torch")
COMPILED_UPDATE = (*TRANSLATED, *CAPTURED)
TRACED = (*COMPILED_UPDATE, "torch-aot")
STOCK_COMPILED = ("torch-compile", "torch-autotune")
EAGER_XLA = ("xla-eager", "xla-lazy", "xla-compile")


class Fault(NamedTuple):
    """A file in tests/faults."""

    blocker: str = ""
    blocked: tuple = TRACED
    mismatched: tuple = ()

    def write(self, directory, name):
        return find_workload(name)


class Variation(NamedTuple):
    """Code to insert into `TEMPLATE`."""

    forward: str
    constructor: str = ""
    module: str = ""
    blocker: str = ""  # a part of the reason of each cell that is `unsupported`
    blocked: tuple = TRACED
    mismatched: tuple = ()  # backends whose framework computes it wrongly

    def write(self, directory, name):
        forward = textwrap.indent(self.forward, METHOD_INDENT)
        constructor = textwrap.indent(self.constructor, METHOD_INDENT)
        file = directory / f"{name}.py"
        file.write_text(TEMPLATE.format(forward=forward, constructor=constructor, module=self.module))
        return file


WORKLOADS = {
    "delayed_unfreeze": Fault("`model.step_count` (delayed_unfreeze.py, line 17)"),
    "delayed_unfreeze_1000": Fault("`model.step_count` (delayed_unfreeze_1000.py, line 17)"),
    "annealed_temperature": Fault("`model.temperature` (annealed_temperature.py, line 17)"),
    "recurrent_state_attribute": Fault("`model.hidden_state` (recurrent_state_attribute.py, line 17)"),
    "max_norm_constraint": Fault("`weight.data` (max_norm_constraint.py, line 12)", (*TRACED, "xla-compile")),
    "activation_gradient_hook": Fault("gradient (activation_gradient_hook.py, line 16)", TRANSLATED),
    "scheduled_learning_rate": Fault("StepLR (scheduled_learning_rate.py, line 27)", COMPILED_UPDATE),
    "scheduled_learning_rate_1000": Fault(
        "StepLR (scheduled_learning_rate_1000.py, line 27)", COMPILED_UPDATE
    ),
    "per_step_warmup": Fault("LambdaLR (per_step_warmup.py, line 27)", COMPILED_UPDATE),
    "warmup_from_zero": Fault("LambdaLR (warmup_from_zero.py, line 29)", COMPILED_UPDATE),
    "module_level_scheduler": Fault(),
    "checkpointed_batch_norm": Fault(
        "activation checkpointing (checkpointed_batch_norm.py, line 16)",
        (*TRANSLATED, "torch-aot", *STOCK_COMPILED, "xla-compile"),
    ),
    "cumulative_batch_norm": Fault(
        "`momentum=None` at cumulative_batch_norm.py, line 9", (*TRACED, *STOCK_COMPILED)
    ),
    "ema_buffer_assignment": Fault(),
    "module_level_argparse": Fault(),
    # State that controls the step, mostly long after the verified ones.
    "global_counter": Variation(
        "global STEP; STEP += 1\nh = h * (2 if STEP > 1000 else 1)",
        module="STEP = 0",
        blocker="`STEP` (global_counter.py, line 8)",
    ),
    "class_attribute": Variation(
        "Net.calls += 1\nh = h * math.exp(-Net.calls / 50)",
        module="Net.calls = 0",
        blocker="`Net.calls`",
        blocked=(*TRACED, "xla-compile"),
    ),
    "closure": Variation(
        "h = h * self.next_scale()",
        "count = 0\ndef next_scale():\n    nonlocal count; count += 1\n    return 1 + count // 20\n"
        "self.next_scale = next_scale",
        blocker="`count`",
        blocked=(*TRACED, "xla-compile"),  # Dynamo 2.9 advances this closure's cell only once
    ),
    "slotted_object": Variation(
        "self.schedule.step += 1\nh = h.detach() if self.schedule.step < 5 else h",
        "self.schedule = Schedule()",
        "@dataclasses.dataclass(slots=True)\nclass Schedule: step: int = 0",
        "`model.schedule.step`",
    ),
    "list_length": Variation(
        "self.seen.append(1)\nh = h * (len(self.seen) < 1000)", "self.seen = []", blocker="`model.seen`"
    ),
    "delayed_read": Variation(
        "h = h * (1 + self.state['epoch'])\nself.state['step'] += 1\n"
        "self.state['epoch'] = self.state['step'] // 1000",
        "self.state = {'step': 0, 'epoch': 0}",
        blocker="`model.state['step']`",
    ),
    "numpy_counter": Variation(
        "self.count += 1\nh = h * float(self.count[0] < 30)",
        "self.count = np.zeros(1)",
        blocker="`model.count`",
    ),
    "tensor_in_place": Variation(
        "CENTER[:].mul_(0.9).add_(h.detach().mean(0), alpha=0.1)\nh = h - CENTER",
        module="CENTER = torch.zeros(16)",
        blocker="`CENTER`",
    ),
    "late_unfreeze": Variation(
        "self.count += 1\nif self.count == 6: self.hidden.requires_grad_(True)",
        "self.count = 0\nself.hidden.requires_grad_(False)",
        "def optimizer(parameters): return torch.optim.Adam(parameters)",
        "`model.count`",
    ),
    "stateful_loss": Variation(
        "pass",
        module="def loss(output, target):\n    loss.calls += 1\n"
        "    return nn.functional.cross_entropy(output, target, label_smoothing=0.1 * (loss.calls > 999))\n"
        "loss.calls = 0",
        blocker="`loss.calls`",
    ),
    "first_step_anchor": Variation(
        "if self.anchor is None: self.anchor = self.hidden.weight.detach().clone()\n"
        "h = h * (1 + 1e-4 * (self.hidden.weight - self.anchor).square().sum())",
        "self.anchor = None",
        blocker="`model.anchor`",
    ),
    "parameter_list": Variation(
        "h = h * (1 + 1e-8 * self.penalized[0].square().sum())",
        "self.penalized = [self.hidden.weight]",
        blocker="`model.penalized[0]`",
    ),
    "optimizer_step_count": Variation(
        "h = h * (1 + sum(slots['step'] > 999 for adam in CREATED for slots in adam.state.values()))",
        module="CREATED = []\n"
        "def optimizer(parameters): CREATED[:] = [torch.optim.Adam(parameters)]; return CREATED[0]",
        blocker="`CREATED[0]` (optimizer_step_count.py, line 8), a reference to the optimizer",
    ),
    "rate_in_closure": Variation(
        "pass",
        module="def optimizer(parameters):\n    sgd = torch.optim.SGD(parameters, lr=0.1)\n"
        "    group = sgd.param_groups[0]\n"
        "    sgd.register_step_post_hook(lambda *_: group.update(lr=group['lr'] * 0.99))\n    return sgd",
        blocker="['lr']`",
        blocked=COMPILED_UPDATE,
    ),
    "scheduled_scale": Variation(
        "h = h * SCALE[0]",
        module="SCALE = [1.0]\nclass Ramp(torch.optim.lr_scheduler.StepLR):\n"
        "    def step(self): super().step(); SCALE[0] = 1.0 + self.last_epoch // 1000\n"
        "def scheduler(optimizer): return Ramp(optimizer, 5)",
        blocker="which changes what the step reads from `SCALE[0]` (scheduled_scale.py, line 8)",
    ),
    "clipping_in_step": Variation(
        "pass",
        module="def optimizer(parameters):\n    sgd = torch.optim.SGD(parameters, lr=0.1)\n"
        "    step = sgd.step\n"
        "    def clip_and_step(): nn.utils.clip_grad_norm_(parameters, 1e3); step()\n"
        "    sgd.step = clip_and_step\n    return sgd",
        blocker="clip_and_step() (clipping_in_step.py, line",
        blocked=COMPILED_UPDATE,
    ),
    # Side effects that are active in the verified steps, so that a backend that drops one is a mismatch.
    "data_assignment": Variation(
        "self.head.weight.data = self.head.weight.data * 0.99",
        blocker="`head.weight.data`",
        blocked=(*TRACED, "xla-compile"),
    ),
    "data_in_place": Variation(
        "self.head.weight.data.mul_(0.99)",
        blocker="head.weight in place (data_in_place.py, line 8)",
        blocked=(*TRANSLATED, "xla-compile"),
    ),
    "buffer_data_in_place": Variation(
        "self.center.data.mul_(0.9).add_(h.detach().mean(0))\nh = h - self.center",
        "self.register_buffer('center', torch.zeros(16))",
    ),
    "teacher_parameter": Variation(
        "with torch.no_grad(): self.teacher.lerp_(self.hidden.bias, 0.1)\nh = h * self.teacher",
        "self.teacher = nn.Parameter(torch.ones(16), requires_grad=False)",
        blocker="teacher",
        mismatched=STOCK_COMPILED,  # also without stepbench, in torch 2.16
        blocked=(*TRANSLATED, "xla-compile"),
    ),
    "tensor_hook": Variation(
        "h.register_hook(lambda gradient: gradient * 2)",
        blocker="activation's gradient (tensor_hook.py, line 8)",
        blocked=TRANSLATED,
    ),
    "module_hook": Variation(
        "pass",
        "self.head.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 2,))",
        blocker="activation's gradient",
        blocked=TRANSLATED,
    ),
    "checkpoint": Variation(
        "h = checkpoint(self.block, h, use_reentrant=False)", "self.block = nn.Linear(16, 16)"
    ),
    "checkpoint_with_dropout": Variation(
        "h = checkpoint(self.block, h, use_reentrant=False)",
        "self.block = nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.2), nn.Tanh())",
        blocker="activation checkpointing",
        blocked=EAGER_XLA,
    ),
    # Their state blocks nothing.
    "logging": Variation(
        "self.calls += 1\nself.last = h.detach()\nself.norms.append(h.detach().norm())\n"
        "self.mean = 0.9 * self.mean + 0.1 * h.detach().mean()\nself.counts['forward'] += 1\n"
        "self.finished = time.time()",
        "self.calls, self.norms, self.mean, self.counts = 0, [], 0.0, collections.Counter()",
    ),
    "logging_in_place": Variation(
        "self.total += h.detach().sum()\nHISTORY.append(h.detach())",
        "self.total = torch.zeros(())",
        "HISTORY = collections.deque(maxlen=3)",
    ),
    "logging_item": Variation(
        "self.norm = h.norm().item()\nself.maxima.append(float(h.max()))", "self.maxima = []"
    ),
    "constant_cache": Variation(
        "if self.table is None: self.table = torch.arange(16, device=x.device).cos()\nh = h + self.table",
        "self.table = None",
    ),
    "constant_buffer_cache": Variation(
        "if self.table is None: self.table = torch.arange(16, device=x.device).cos()\nh = h + self.table",
        "self.register_buffer('table', None, persistent=False)",
    ),
    "weight_norm": Variation(
        "pass",
        "nn.utils.weight_norm(self.head)",
        blocker="aten._weight_norm_interface",
        blocked=("iree-torch", "xla-loop"),
    ),
}
REFUSED = {
    "ignored_batch": Fault("the loss is nan in eager PyTorch, on batch 6 of data()"),
    "iterator": Variation(
        "h = h * (next(self.steps) < 1000)", "self.steps = itertools.count()", blocker="`model.steps`"
    ),
    "private_generator": Variation(
        "h = h * (self.random.random() < 0.999)", "self.random = random.Random(0)", blocker="`model.random`"
    ),
    "current_time": Variation(
        "h = h * (time.time() - self.start < 3600)",
        "self.start = time.time()",
        blocker="the current time (current_time.py, line 8)",
    ),
    "curriculum": Variation(
        "h = h * (1 + INDEX[0] // 1000)",
        module="INDEX = [0]\ndef data():\n"
        "    for INDEX[0] in range(99): yield torch.randn(32, 8), torch.randint(3, (32,))",
        blocker="data() changes `INDEX[0]`",
    ),
    "gradient_noise": Variation(
        "pass",
        "self.head.weight.register_hook(lambda gradient: gradient + 0.01 * torch.randn_like(gradient))",
        blocker="aten.randn_like generates random numbers",
    ),
    "zero_rate": Variation(
        "pass",
        module="def optimizer(parameters): return torch.optim.SGD(parameters, lr=1e-12)",
        blocker="no step changes a weight",
    ),
    "unused_criterion": Variation(
        "pass",
        module="criterion = nn.CrossEntropyLoss(label_smoothing=0.1)\n"
        "if __name__ == '__main__': print(criterion)",
        blocker="`criterion` is defined, and would not be applied. Define loss()",
    ),
}


def assert_expected_status(cell, workload):
    if workload.blocker and cell.backend in workload.blocked:
        assert cell.status == "unsupported", cell.reason
        assert workload.blocker in cell.reason
    else:
        expected = "mismatch" if cell.backend in workload.mismatched else "verified"
        assert cell.status == expected, cell.reason
