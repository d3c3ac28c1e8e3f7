"""Workloads with a scheduler or a hand-written optimizer, and what the preparer must find in each."""

import textwrap

from support.stateful_models import COMPILED_UPDATE, Variation

HEADER = """\
import datetime
from torch.optim.lr_scheduler import *
LOG = []
def optimizer(parameters): return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)
"""
TWO_GROUPS = """def optimizer(parameters):
    return torch.optim.AdamW([{"params": parameters[:2], "lr": 1e-5}, {"params": parameters[2:]}], lr=0.1)
"""
GLOBAL_MODEL = "def model(): global MODEL; MODEL = Net(); return MODEL\n"


def create_scheduled(expression, module="", forward="pass", constructor="", blocker=""):
    """`expression` creates the scheduler of `opt`."""
    module = f"{HEADER}{module}\ndef scheduler(opt): return {expression}"
    return Variation(forward, constructor, module, blocker)


def create_hand_scheduled(body, module="", **options):
    """`body` is a part of `step()` in a scheduler that has no other method."""
    module += f"""
class Schedule:
    def __init__(self, opt): self.opt, self.group, self.count = opt, opt.param_groups[0], 0
    def step(self):
        self.count += 1
        self.group["lr"] = 0.1 / (1 + self.count)
{textwrap.indent(body, " " * 8)}"""
    return create_scheduled("Schedule(opt)", module, **options)


def create_hand_optimized(body, constructor="pass", blocker="", module=""):
    """`body` runs for each `parameter`, with its `state` and `group`, before a plain update."""
    module += f"""
class Descent(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {{"lr": 0.1}})
        {constructor}
    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for parameter in group["params"]:
            state = self.state[parameter]
{textwrap.indent(body, " " * 12)}
            parameter.add_(parameter.grad, alpha=-group["lr"])
def optimizer(parameters): return Descent(parameters)"""
    return Variation("pass", module=module, blocker=blocker, blocked=COMPILED_UPDATE)


TABULATED = {
    "multiplicative": create_scheduled("MultiplicativeLR(opt, lambda step: 0.99)"),
    "chained": create_scheduled(
        "ChainedScheduler([ConstantLR(opt), StepLR(opt, 10), MultiStepLR(opt, [3]), ExponentialLR(opt, 0.9)])"
    ),
    "sequential": create_scheduled(
        "SequentialLR(opt, [LinearLR(opt), CosineAnnealingLR(opt, 20), PolynomialLR(opt, 50)], [5, 25])"
    ),
    "cyclic": create_scheduled("CyclicLR(opt, 0.01, 0.1, step_size_up=10)"),
    "warm_restarts": create_scheduled("CosineAnnealingWarmRestarts(opt, 7, T_mult=2)"),
    "one_cycle": create_scheduled(
        "OneCycleLR(opt, [1e-4, 0.1], total_steps=30, anneal_strategy='linear')",
        TWO_GROUPS + "MAX_GRAD_NORM = 1.0",
    ),
    "late_start": create_scheduled("LambdaLR(opt, lambda step: float(step >= 1000))"),
    "alternating_groups": create_scheduled(
        "LambdaLR(opt, [lambda step: float(step < 500), lambda step: float(step >= 500)])", TWO_GROUPS
    ),
    "denormal": create_scheduled("ExponentialLR(opt, 0.5)"),
    "tensor_rate": create_scheduled(
        "StepLR(opt, 5)", "def optimizer(parameters): return torch.optim.Adam(parameters, torch.tensor(0.1))"
    ),
    "integer_rate": create_scheduled(
        "LambdaLR(opt, lambda step: int(step < 20))",
        "def optimizer(parameters): return torch.optim.Adadelta(parameters, lr=1)",
    ),
    "raises_at_end": create_scheduled("LambdaLR(opt, lambda step: [1.0, 0.5, 0.2, 0.1][step // 5])"),
    "negative_at_end": create_scheduled("LambdaLR(opt, lambda step: 1 - step / 20)"),
    "complex_at_end": create_scheduled("LambdaLR(opt, lambda step: (1 - step / 20) ** 0.5)"),
    "nan_at_end": create_scheduled("LambdaLR(opt, lambda step: np.sqrt(1 - step / 20))"),
    "created_with_optimizer": create_scheduled(
        "SCHEDULERS.pop(opt)",
        "SCHEDULERS = {}\ndef optimizer(parameters):\n    sgd = torch.optim.SGD(parameters, lr=0.1)\n"
        "    SCHEDULERS[sgd] = CosineAnnealingLR(sgd, 100)\n    return sgd",
    ),
    "late_momentum": create_hand_scheduled("if self.count == 1000: self.group['momentum'] = 0.5"),
    "logs": create_hand_scheduled(
        "LOG.append(self.count)\nprint(f'{time.time():.0f} {CALLS[0]}')\nlogging.warning('step')",
        "CALLS = [0]",
        forward="CALLS[0] += 1",
    ),
    "full_horizon": create_hand_scheduled(
        "if self.count == 99_999: self.group['weight_decay'] = 0.1", "HORIZON = 100_000"
    ),
}
# By name, the number of updates of each finite schedule.
SCHEDULE_LENGTHS = {
    "one_cycle": 30,
    "raises_at_end": 19,
    "negative_at_end": 21,
    "complex_at_end": 21,
    "nan_at_end": 21,
}
# Each takes effect long after the steps that the preparer runs.
NOT_TABULATED = {
    "reads_time": create_hand_scheduled(
        "if self.count > 999 and datetime.datetime.now().year > 3000: self.group['lr'] = 0.0",
        blocker="reads the current time (reads_time.py, line 27)",
    ),
    "reads_generator": create_hand_scheduled(
        "if self.count > 999: self.group['lr'] *= random.random()", blocker="generates random numbers"
    ),
    "reads_gradient": create_hand_scheduled(
        "if self.count > 999: self.group['lr'] /= self.group['params'][0].grad.norm().item()",
        blocker="uses hidden.weight (reads_gradient.py, line 27)",
    ),
    "reads_slots": create_hand_scheduled(
        "if self.count > 999: self.group['lr'] /= len(self.opt.state)", blocker="reads the optimizer's state"
    ),
    "reads_token_count": create_scheduled(
        "LambdaLR(opt, lambda step: 1.0 if step < 1000 else 1e4 / TOKENS)",
        "TOKENS = 1",
        "global TOKENS; TOKENS += x.numel()",
        blocker="reads `TOKENS`",
    ),
    "reads_list_alias": create_scheduled(
        "(lambda seen: LambdaLR(opt, lambda step: 1 / (1 + len(seen) // 1000)))(MODEL.seen)",
        GLOBAL_MODEL,
        "self.seen.append(1)",
        "self.seen = []",
        blocker="reads `model.seen`",
    ),
    "reads_unsupported_operand": create_scheduled(
        "LambdaLR(opt, lambda step: 1.0 if step < 1000 else 0.5 ** divmod(CALLS[0], 1000)[0])",
        "CALLS = [0]",
        "CALLS[0] += 1",
        blocker="reads a value that changes between steps",
    ),
    "writes_attribute_temporarily": create_hand_scheduled(
        "MODEL.scale = 2 if 500 < self.count < 600 else 1",
        GLOBAL_MODEL,
        forward="h = h * self.scale",
        constructor="self.scale = 1",
        blocker="the step reads from `model.scale` (writes_attribute_temporarily.py, line 8)",
    ),
    "writes_global_tensor": create_hand_scheduled(
        "SCALE.fill_(1 + self.count // 1000)",
        "SCALE = torch.ones(())",
        forward="h = h * SCALE",
        blocker="`SCALE`",
    ),
    "replaces_buffer": create_hand_scheduled(
        "if self.count == 1000: MODEL.scale = torch.zeros(())",
        GLOBAL_MODEL,
        constructor="self.register_buffer('scale', torch.ones(()))",
        blocker="replaces scale",
    ),
    "freezes_parameter": create_hand_scheduled(
        "if self.count == 1000: self.group['params'][1].requires_grad = False", blocker="uses hidden.bias"
    ),
    "freezes_at_creation": create_scheduled(
        "[opt.param_groups[0]['params'][1].requires_grad_(False), StepLR(opt, 9)][1]",
        blocker="changes hidden.bias",
    ),
    "registers_hook": create_scheduled(
        "[opt.register_step_pre_hook(lambda *_: None), StepLR(opt, 9)][1]",
        blocker="_optimizer_step_pre_hooks",
    ),
    "writes_flag": create_hand_scheduled(
        "self.group['nesterov'] = self.count > 999", blocker="changes param_groups[0]['nesterov']"
    ),
    "writes_integer": create_hand_scheduled(
        "self.group['dampening'] = self.count // 1000", blocker="changes param_groups[0]['dampening']"
    ),
    "adds_key": create_hand_scheduled(
        "if self.count == 1000: self.group['noise'] = 0.1", blocker="changes param_groups[0]['noise']"
    ),
    "model_reads_rate": create_scheduled(
        "StepLR(opt, 1000)",
        "def optimizer(parameters):\n    global GROUP; sgd = torch.optim.SGD(parameters, lr=0.1)\n"
        "    GROUP = sgd.param_groups[0]\n    return sgd",
        "h = h * (1 + GROUP['lr'])",
        blocker="the model or the loss reads from param_groups[0]['lr'] (model_reads_rate.py, line 8)",
    ),
    "model_reads_scheduler": create_scheduled(
        "MODEL.__dict__.setdefault('schedule', StepLR(opt, 9))",
        GLOBAL_MODEL,
        "if hasattr(self, 'schedule'): h = h * (self.schedule.last_epoch < 1000)",
        blocker="(model_reads_scheduler.py, line 8)",
    ),
    "stateful_model": create_scheduled(
        "StepLR(opt, 9)",
        "",
        "self.calls += 1\nh = h * (self.calls < 1000)",
        "self.calls = 0",
        blocker="may interact with `model.calls`",
    ),
}
# They block only the backends that trace the update.
HAND_WRITTEN_OPTIMIZERS = {
    "counter_attribute": create_hand_optimized(
        "self.count += 1\nif self.count > 4000: continue", "self.count = 0", "`optimizer.count`"
    ),
    "counter_in_group": create_hand_optimized(
        "group['k'] = group.get('k', 0) + 1\nif group['k'] > 4000: continue", blocker="['k']"
    ),
    "weight_average": create_hand_optimized(
        "self.averages[parameter].lerp_(parameter, 0.01)",
        "self.averages = {each: each.detach().clone() for each in parameters}",
        "a tensor that the optimizer writes outside its `state`",
    ),
    "first_step_anchor": create_hand_optimized(
        "if parameter not in self.anchors: self.anchors[parameter] = parameter.clone()\n"
        "parameter.lerp_(self.anchors[parameter], 1e-6)",
        "self.anchors = {}",
        "`optimizer.anchors`",
    ),
    "previous_rate": create_hand_optimized(
        "parameter.grad *= self.rates[id(parameter)] / group['lr']\nself.rates[id(parameter)] = group['lr']",
        "self.rates = {id(each): 0.1 for each in parameters}",
        "`optimizer.rates[",
        "def scheduler(opt): return torch.optim.lr_scheduler.StepLR(opt, 1000, 0.5)",
    ),
    "late_slot": create_hand_optimized(
        "if 'first' in state: state['second'] = parameter.clone()\nstate['first'] = parameter.clone()",
        blocker="head.bias:second, which changes from no value",
    ),
    "growing_slot": create_hand_optimized(
        "state['norms'] = torch.cat([state.get('norms', torch.zeros(0)), parameter.norm()[None]])",
        blocker="tensor of shape (1,) to a torch.float32 tensor of shape (2,)",
    ),
    "wrapped_optimizer": create_hand_optimized(
        "if parameter is group['params'][0]: self.inner.step()",
        "self.inner = torch.optim.SGD(parameters, lr=0.1, momentum=0.9)",
        "`optimizer.inner.state",
    ),
    "logging_optimizer": create_hand_optimized(
        "self.count += 1\nself.norm = parameter.norm()", "self.count = 0"
    ),
}
REFUSED = {
    "plateau": create_scheduled("ReduceLROnPlateau(opt)", blocker="needs no metric or other argument"),
    "missing_return": create_scheduled("StepLR(opt, 9) and None", blocker="creates a scheduler and returns"),
    "idle_scheduler": Variation(
        "pass",
        module=HEADER + "def optimizer(parameters): return StepLR(torch.optim.SGD(parameters), 9).optimizer",
        blocker="nothing steps it. Return it from scheduler(optimizer)",
    ),
    "steps_optimizer": create_hand_scheduled("self.opt.step()", blocker="calls the optimizer's step()"),
    "first_step_raises": create_hand_scheduled("1 / 0", blocker="line 27: ZeroDivisionError"),
    "timed_schedule": create_hand_scheduled(
        "if time.time_ns() < 0: self.group['lr'] = 0.0", blocker="depends on the current time"
    ),
    "random_schedule": create_hand_scheduled(
        "self.group['lr'] *= torch.rand(()).item()", blocker="generates random numbers"
    ),
    "epoch_schedule": create_scheduled(
        "LambdaLR(opt, lambda step: 0.5 ** (INDEX[0] // 1000))",
        "INDEX = [0]\ndef data():\n"
        "    for INDEX[0] in range(99): yield torch.randn(32, 8), torch.randint(3, (32,))",
        blocker="data() changes `INDEX[0]`",
    ),
    "timed_optimizer": create_hand_optimized("if time.time() < 0: continue", blocker="the current time"),
    "toggled_slot": create_hand_optimized(
        "state['is_odd'] = not state.get('is_odd')", blocker="is_odd changes from True to False"
    ),
    "retyped_slot": create_hand_optimized(
        "state['scale'] = state['scale'] / 2 if state else 1", blocker="from a Python int to a Python float"
    ),
}
OTHERS = {
    "no_scheduler": create_scheduled("None"),
    "hidden_scheduler": Variation(
        "pass",
        module=HEADER + "def optimizer(parameters):\n    schedule = StepLR(torch.optim.SGD(parameters), 1)\n"
        "    schedule.optimizer.register_step_post_hook(lambda *_: schedule.step())\n"
        "    return schedule.optimizer",
    ),
    "shape_dependent_gradient": Variation(
        "if x.shape[1] > 2: h = h * self.scale\nh = h.mean(1)",
        "self.scale = nn.Parameter(torch.ones(16))",
        "def data():\n"
        "    for length in [2, 3] * 3: yield torch.randn(32, length, 8), torch.randint(3, (32,))",
    ),
}
