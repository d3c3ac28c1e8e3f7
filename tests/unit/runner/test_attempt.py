"""A repeated benchmark removes no stored row or file before its replacement exists."""

import dataclasses
import shutil
import signal

import pytest

from adapters.worker.sources import hash_file
from bench.config import SlurmConfig
from bench.errors import UsageError
from bench.launchers import slurm_job
from bench.runner import startup_verification
from bench.storage import parquet
from bench.storage.runs import CELLS_FILE, list_runs


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def mark_noisy(run_directory, backends):
    cells = parquet.read_cell_frame(run_directory)
    cells.assign(noisy=cells.backend.isin(backends)).to_parquet(run_directory / CELLS_FILE)


def assert_files_match_rows(run_directory, expected_row_count):
    cells = parquet.read_cells(run_directory)
    assert [cell.processes for cell in cells] == [3] * expected_row_count
    for cell in cells:
        for name in filter(None, ["graph.txt", cell.program]):
            assert int((run_directory / cell.directory / name).read_text()) == cell.compile_s


def test_interrupted_resume_leaves_noisy_run_unchanged(simulation):
    run_directory = simulation.run("first")
    for noisy_backends in (["torch-export"], ["torch-eager", "torch-export"]):
        mark_noisy(run_directory, noisy_backends)
        expected_files = read_files(run_directory)
        for interrupted_process in (0, 2):
            simulation.interrupted_process = interrupted_process
            with pytest.raises(KeyboardInterrupt):
                simulation.run("first", resume=True)
            assert read_files(simulation.results_directory) == expected_files


def test_resume_is_consistent_wherever_it_is_killed(simulation, monkeypatch, tmp_path):
    run_directory = simulation.run("first")
    mark_noisy(run_directory, ["torch-eager", "torch-export"])
    expected_names = read_files(run_directory).keys()
    snapshots = []

    def add_snapshot_after(function):
        def call_function(*arguments, **options):
            function(*arguments, **options)
            snapshots.append(tmp_path / f"snapshot-{len(snapshots)}" / run_directory.name)
            snapshots[-1].parent.mkdir()
            run_directory.copy(snapshots[-1])

        return call_function

    with monkeypatch.context() as patch:
        patch.setattr(parquet, "write_benchmark", add_snapshot_after(parquet.write_benchmark))
        patch.setattr(shutil, "rmtree", add_snapshot_after(shutil.rmtree))
        patch.setattr(shutil, "copytree", add_snapshot_after(shutil.copytree))
        assert simulation.run("first", resume=True) == run_directory
    assert [cell.compile_s for cell in parquet.read_cells(run_directory)] == [2, 2]
    assert read_files(run_directory).keys() == expected_names
    for snapshot in snapshots:
        assert_files_match_rows(snapshot, 2)

    staged_run = next(path for path in snapshots if "attempt-" in parquet.read_cells(path)[0].directory)
    simulation.results_directory = staged_run.parent
    assert simulation.run("first", resume=True) == staged_run
    assert_files_match_rows(staged_run, 2)
    assert not list(staged_run.rglob("attempt-*"))


def test_resume_with_changed_batch_size_starts_new_run(simulation, tmp_path):
    old_directory = simulation.run("first", "second")
    expected_files = read_files(old_directory)
    (tmp_path / "second.py").write_text("16")
    new_directory = simulation.run("first", "second", resume=True)
    assert read_files(old_directory) == expected_files
    cells = parquet.read_cell_frame(new_directory)
    assert set(zip(cells.workload, cells.batch_size, cells.compile_s, strict=True)) == {
        ("first", 8, 1),
        ("second", 16, 3),
    }
    assert_files_match_rows(new_directory, 4)


def test_edit_during_run_is_not_stored_under_old_hash(simulation, monkeypatch, tmp_path):
    def edit_and_verify(*arguments):
        (tmp_path / "second.py").write_text("08")
        return simulation.verify_steps(*arguments)

    monkeypatch.setattr(startup_verification, "verify_steps", edit_and_verify)
    with pytest.raises(UsageError, match=r"second\.py was changed during the run"):
        simulation.run("first", "second")
    (run_directory,) = list_runs(simulation.results_directory)
    assert set(parquet.read_cell_frame(run_directory).workload) == {"first"}


@pytest.fixture
def job_request(simulation, monkeypatch):
    """A Slurm job that repeats a stored benchmark."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    run_directory = simulation.run("first")
    cells = parquet.read_cells(run_directory)
    return slurm_job.JobRequest(
        plan=simulation.create_plan("first", slurm=SlurmConfig({}, threads=1, gpu_options=None)),
        key=cells[0].benchmark,
        fingerprints={cell.backend: cell.fingerprint for cell in cells},
        sources={},
        run_directory=run_directory,
        lock_file=simulation.results_directory / "lock",
    )


def test_slurm_job_replaces_stored_benchmark_only_when_finished(simulation, job_request):
    run_directory = job_request.run_directory
    expected_files = read_files(run_directory)
    simulation.interrupted_process = 2
    with pytest.raises(KeyboardInterrupt):
        slurm_job.run_job(job_request)
    assert read_files(run_directory) == expected_files

    simulation.interrupted_process = None
    slurm_job.run_job(job_request)
    assert [cell.compile_s for cell in parquet.read_cells(run_directory)] == [3, 3]
    assert_files_match_rows(run_directory, 2)


def test_slurm_job_rejects_import_edited_in_queue(job_request, tmp_path):
    imported_file = tmp_path / "second.py"
    request = dataclasses.replace(job_request, sources={str(imported_file): hash_file(imported_file)})
    imported_file.write_text("16")
    with pytest.raises(SystemExit, match=r"second\.py was changed while the job waited"):
        slurm_job.run_job(request)
