"""The entry points and constants of a workload file, and their near misses."""

import importlib.util

import pytest

from adapters.errors import BadWorkload
from adapters.torch.workload.entry_points import (
    get_entry_point,
    read_step_options,
    refuse_ignored_definitions,
)

CRITERION = "def criterion(): pass\n"
LOSS = "def loss(output, target): pass\n"
COMPUTE_LOSS = "def compute_loss(model, batch): pass\n"
SCHEDULER = "def scheduler(optimizer): pass\n"


@pytest.fixture
def import_source(tmp_path):
    def import_module(source):
        file = tmp_path / "net.py"
        file.write_text(source)
        spec = importlib.util.spec_from_file_location("net", file)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return import_module


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (CRITERION, "`criterion` is defined, and would not be applied. Define loss() instead"),
        (CRITERION + "if __name__ == '__main__': criterion()", "`criterion`"),
        (CRITERION + "def evaluate(): criterion()", "`criterion`"),
        (CRITERION + "def model(): criterion = 1; return criterion", "`criterion`"),
        ("def configure_optimizers(): pass", "Define configure_optimizer()"),
        ("MAX_GRADIENT_NORM = 1.0", "Rename it to MAX_GRAD_NORM"),
        ("GRAD_CLIP = 1.0", "Rename it to MAX_GRAD_NORM"),
        ("MAX_GRAD_NROM = 1.0", "Rename it to MAX_GRAD_NORM"),
        ("ACCUM_STEPS = 4", "Rename it to ACCUMULATION_STEPS"),
        ("GRADIENT_ACCUMULATION_STEPS = 4", "Rename it to ACCUMULATION_STEPS"),
        ("def computeloss(): pass", "Define compute_loss()"),
        ("class Scheduler: pass", "Define scheduler()"),
        ("class Decay:\n    def step(self): pass\nscheduler = Decay()", "an instance that nothing steps"),
        ("def sheduler(): pass", "Define scheduler()"),
        (LOSS + COMPUTE_LOSS, "both loss() and compute_loss(), and neither calls the other"),
        ("def optimizer(): pass\ndef configure_optimizer(optimizer): optimizer()", "both optimizer() and"),
    ],
)
def test_unused_definition_is_refused(import_source, source, message):
    with pytest.raises(BadWorkload) as raised:
        refuse_ignored_definitions(import_source(source))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        CRITERION + "def loss(): pass",
        CRITERION + "def model(): criterion()",
        CRITERION + "class Net:\n    def forward(self): criterion()\ndef model(): Net()",
        CRITERION + "criterion()",
        "import os as schedule",
        CRITERION + "def compute_loss(): criterion()",
        "GRAD_CLIP = 1.0\ndef configure_optimizer(): GRAD_CLIP",
        "GRAD_CLIP = 1.0\nMAX_GRAD_NORM = GRAD_CLIP",
        "MIN_GRAD_NORM = EVAL_ACCUMULATION_STEPS = MAX_STEPS = 1\nschedulers = {}",
        "def compute_lr(): pass\ndef clip_grad_norm(): pass\ndef compute_val_loss(): pass",
        "from sched import scheduler as LRScheduler",
        COMPUTE_LOSS + "def loss(): compute_loss()",
        LOSS + "def compute_loss(): loss()",
    ],
)
def test_used_definition_is_accepted(import_source, source):
    assert refuse_ignored_definitions(import_source(source)) is None


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SCHEDULER, True),
        (SCHEDULER + "def optimizer(parameters): scheduler(None)", False),
        ("scheduler = 'cosine'", False),
    ],
    ids=["unused", "called_by_file", "not_a_function"],
)
def test_scheduler_is_unused_only_without_caller(import_source, source, expected):
    assert bool(get_entry_point(import_source(source), "scheduler")) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (COMPUTE_LOSS + "compute_loss(None, None)", True),
        (LOSS + "def compute_loss(): loss()", True),
        ("import functools\ncompute_loss = functools.partial(print, 1)", True),
        ("from os.path import join as compute_loss", True),
        (COMPUTE_LOSS + "def loss(): compute_loss()", False),
        (COMPUTE_LOSS + "loss = lambda *arguments: compute_loss(*arguments)", False),
    ],
    ids=["called_at_import", "calls_loss", "partial", "imported", "called_by_loss", "called_by_lambda"],
)
def test_compute_loss_is_entry_point_unless_loss_calls_it(import_source, source, expected):
    assert bool(get_entry_point(import_source(source), "compute_loss")) is expected


@pytest.mark.parametrize(
    "source",
    [
        *(f"ACCUMULATION_STEPS = {value}" for value in ("0", "65", "2.0", "True", "None")),
        *(f"MAX_GRAD_NORM = {value}" for value in ("0", "-1.0", "'1'", "float('nan')", "float('inf')")),
    ],
)
def test_invalid_constant_is_refused(import_source, source):
    with pytest.raises(BadWorkload, match=f"{source.split()[0]} must be"):
        read_step_options(import_source(source))


def test_constants_accept_their_limits(import_source):
    options = read_step_options(import_source("ACCUMULATION_STEPS = 64\nMAX_GRAD_NORM = None"))
    assert (options.accumulation_steps, options.max_grad_norm) == (64, None)
