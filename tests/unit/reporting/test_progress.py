"""The time estimate in progress lines, with a simulated `time.monotonic`."""

from types import SimpleNamespace

from bench.reporting import progress as progress_module
from support.commands import create_silent_progress


def test_estimate_weights_first_process_and_excludes_suspended_work(monkeypatch):
    timer = SimpleNamespace(now_s=0, monotonic=lambda: timer.now_s)
    monkeypatch.setattr(progress_module, "time", timer)
    progress = create_silent_progress()
    progress.subject = "xor"
    progress.start_estimate(benchmark_count=1, process_count=3, cell_count=1)
    progress.start_activity("building", process_index=0)
    timer.now_s += 60
    progress.start_activity("timing", process_index=0)
    timer.now_s += 60
    progress.finish_process(0)
    with progress.suspend_estimate():
        progress.start_activity("profiling")
        timer.now_s += 1000
    progress.start_activity("loading", process_index=1)
    progress.stop_estimate("Slurm")
    progress.start_activity("waiting")
    assert progress.console.file.getvalue().splitlines() == [
        "xor: building",
        "xor: timing, about 2 min left",
        "xor: profiling",
        "xor: loading, about 80 s left",
        "Slurm: waiting",
    ]
