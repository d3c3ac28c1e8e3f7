"""The remedy for a module that a workload cannot import."""

import pytest

from adapters.torch.workload.missing_modules import describe_missing_module


@pytest.mark.parametrize(
    ("module_file", "relative_path"),
    [("project/layers.py", ".."), ("src/project/layers.py", "../src"), ("project.py", "..")],
)
def test_user_module_is_located(tmp_path, module_file, relative_path):
    (tmp_path / module_file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / module_file).touch()
    remedy = describe_missing_module(tmp_path / "scripts" / "net.py", "project.layers")
    assert f"It is your code, in the directory `{relative_path}`" in remedy
    assert "`dependencies`" not in remedy


def test_directory_without_source_may_be_dependency(tmp_path):
    (tmp_path / "only_images").mkdir()
    assert "`dependencies`" in describe_missing_module(tmp_path / "net.py", "only_images")


def test_missing_submodule_of_imported_package_has_no_remedy(tmp_path):
    assert describe_missing_module(tmp_path / "net.py", "pytest.absent") == ""
