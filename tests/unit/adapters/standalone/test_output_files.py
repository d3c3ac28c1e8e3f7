"""The files of an adopted `train.py` are complete, and those of another run are kept."""

import pytest

from adapters.standalone.output_files import LossFile, write_atomically

LOSSES = "step,loss\n1,0.5\n2,0.25\n3,0.1"  # the run was killed inside its third row


def test_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    file = tmp_path / "checkpoint"
    file.write_text("old")
    with (
        pytest.raises(OSError, match="disk full"),
        write_atomically(file, may_overwrite=True) as partial_file,
    ):
        partial_file.write_text("ne")
        raise OSError("disk full")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


def test_private_file_gets_the_default_permissions(tmp_path):
    (tmp_path / "expected").touch()
    with write_atomically(tmp_path / "actual") as partial_file:
        partial_file.touch(0o600)
    assert (tmp_path / "actual").stat().st_mode == (tmp_path / "expected").stat().st_mode


def test_loss_file_continues_after_the_resumed_step(tmp_path):
    file = tmp_path / "losses.csv"
    file.write_text(LOSSES)
    LossFile(file, 2, 0.25).append([0.125])
    assert file.read_text() == "step,loss\n1,0.5\n2,0.25\n3,0.125\n"


def test_loss_file_of_another_run_is_renamed(tmp_path):
    file = tmp_path / "losses.csv"
    file.write_text(LOSSES)
    LossFile(file, 2, 0.75).append([0.125])
    assert (file.read_text(), (tmp_path / "losses-1.csv").read_text()) == ("step,loss\n3,0.125\n", LOSSES)
