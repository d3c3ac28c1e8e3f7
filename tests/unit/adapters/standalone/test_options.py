"""The command line of an adopted `train.py`."""

import pytest

from adapters.standalone.options import parse_options


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--checkpoint-every=0", "at least 1, not 0"),
        ("--steps=-1", "at least 1, not -1"),
        ("-o missing/weights.npz", "not a file in a writable directory"),
        ("--losses=weights.npz", "--losses must be a different file"),
        ("--losses=weights.checkpoint.safetensors", "--losses must be a different file"),
        ("--resume=saved -o saved", "--output and --resume must be different files"),
    ],
)
def test_invalid_options_are_refused(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["train.py", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        parse_options("")
    assert cause in capsys.readouterr().err
