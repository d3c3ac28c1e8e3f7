"""The import name of an adopted directory, and what remains of one that could not be written."""

from pathlib import Path

import pytest

from bench.errors import UsageError
from bench.export.output_directory import create_output_directory, get_import_name, validate_import_name
from bench.registry import BACKENDS


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ("adopted", "adopted"),
        ("runs/my-model/", "my_model"),
        ("v1.2 final", "v1_2_final"),
        ("2x", "_2x"),
        ("class", "class_"),
        ("modèle", "modèle"),
        ("ﬁt", "fit"),
    ],
)
def test_import_name_is_an_identifier(directory, expected):
    assert get_import_name(Path(directory)) == expected


def test_current_directory_is_imported_by_its_name(tmp_path, monkeypatch):
    (tmp_path / "fast").mkdir()
    monkeypatch.chdir(tmp_path / "fast")
    assert get_import_name(Path()) == "fast"


@pytest.mark.parametrize(
    "name",
    ["torch", "jax", "iree", "numpy", "ml-dtypes", "json", "safetensors", "timm", "stepbench_adapters"],
)
def test_name_of_a_library_is_rejected(tmp_path, name):
    with pytest.raises(UsageError, match=f"shadow the library {name.replace('-', '_')}"):
        validate_import_name(tmp_path / name, BACKENDS["iree-stablehlo"], ["timm>=1"])


def test_name_of_a_sibling_module_is_rejected(tmp_path):
    validate_import_name(tmp_path / "gpt", BACKENDS["jax-jit"], [])
    (tmp_path / "gpt.py").touch()
    with pytest.raises(UsageError, match=r"shadow gpt\.py\. Name another directory, such as adopted_gpt"):
        validate_import_name(tmp_path / "gpt", BACKENDS["jax-jit"], [])


@pytest.mark.parametrize("exists", [False, True])
def test_interrupted_write_is_removed_without_following_links(tmp_path, exists):
    directory = tmp_path / "adopted"
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples" / "0").touch()
    if exists:
        directory.mkdir()
    with pytest.raises(KeyboardInterrupt), create_output_directory(directory):
        (directory / "workload").mkdir()
        for parent in (directory, directory / "workload"):
            (parent / "examples").symlink_to(tmp_path / "examples")
        raise KeyboardInterrupt
    assert (directory.exists(), list(directory.glob("*"))) == (exists, [])
    assert (tmp_path / "examples" / "0").exists()
