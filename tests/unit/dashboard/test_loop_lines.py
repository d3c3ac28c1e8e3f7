"""The lines that the Decide page offers for the user's loop."""

from types import SimpleNamespace

from dashboard.views.decide import list_training_lines
from support.factories.records import make_cell


def test_loop_takes_the_measured_step():
    calls = []

    def compile_step(*_, max_grad_norm):
        return lambda *batches: calls.append((max_grad_norm, batches))

    cell = make_cell(accumulation_steps=2, max_grad_norm=0.5, schedule={})
    _import_line, *lines = list_training_lines(cell)
    scheduler = SimpleNamespace(step=lambda: calls.append("scheduler"))
    names = {"compile_step": compile_step, "loader": range(5), "scheduler": scheduler}
    exec("\n".join(lines), dict.fromkeys(["model", "optimizer", "compute_loss"]) | names)
    assert calls == [(0.5, (0, 1)), "scheduler", (0.5, (2, 3)), "scheduler"]
