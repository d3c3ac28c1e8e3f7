import os
from types import SimpleNamespace

import pytest

from adapters.torch.passes.patching import (
    MissingPatchTarget,
    patch_attribute,
    patch_environment_variable,
    patch_python_kernels,
)


def test_attribute_is_restored_after_error():
    owner = SimpleNamespace(value=1)
    with pytest.raises(KeyError), patch_attribute(owner, "value", 2):
        assert owner.value == 2
        raise KeyError
    assert owner.value == 1


def test_classmethod_is_restored_unbound():
    class Kernel:
        @classmethod
        def create(cls):
            return cls

    class Subclass(Kernel):
        pass

    with patch_attribute(Kernel, "create", classmethod(lambda cls: None)):
        assert Subclass.create() is None
    assert Subclass.create() is Subclass


def test_missing_target_is_named():
    with pytest.raises(MissingPatchTarget, match=r"os\.removed"), patch_attribute(os, "removed", 1):
        pass
    assert not hasattr(os, "removed")


@pytest.mark.parametrize("original", [None, "", "original"])
def test_environment_variable_is_restored(monkeypatch, original):
    monkeypatch.delenv("PATCHED", raising=False)
    if original is not None:
        monkeypatch.setenv("PATCHED", original)
    with patch_environment_variable("PATCHED", "replacement"):
        assert os.environ["PATCHED"] == "replacement"
    assert os.environ.get("PATCHED") == original


def test_python_kernels_are_restored_with_later_registrations():
    operator = SimpleNamespace(py_kernels={"composite": min}, _dispatch_cache={"composite": min})
    with patch_python_kernels(operator, {"autograd": max}):
        assert (operator.py_kernels, operator._dispatch_cache) == ({"autograd": max}, {})
        operator._dispatch_cache["autograd"] = max
        operator.py_kernels["meta"] = len
    assert (operator.py_kernels, operator._dispatch_cache) == ({"composite": min, "meta": len}, {})
