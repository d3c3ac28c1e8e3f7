"""Copying a worker's output into its cell's log."""

from bench.workers import logs


def read_log(context):
    return (context.workspace.output_directory / "log.txt").read_text()


def test_incomplete_line_is_deferred_until_exit(context):
    log = logs.WorkerLog(context)
    log.raw_file.write_text(f"first\nin {context.workspace.workload_file}")
    log.copy_new_output()
    assert read_log(context) == "first\n"
    log.copy_new_output(has_exited=True)
    assert read_log(context) == "first\nin .../model.py"


def test_output_over_limit_is_truncated_to_complete_lines(context, monkeypatch):
    monkeypatch.setattr(logs, "MAX_OUTPUT_BYTES", 100)
    monkeypatch.setattr(logs, "EXCERPT_BYTES", 10)
    logs.append_to_log(context, "previous worker\n")
    log = logs.WorkerLog(context)
    log.raw_file.write_text("first\nrepeated\n")
    log.copy_new_output()
    log.raw_file.write_text("first\n" + "repeated\n" * 20 + "last\n")
    log.copy_new_output(has_exited=True)
    assert read_log(context) == "previous worker\nfirst\n[cut: too much output]\nlast\n"
