import re
from types import SimpleNamespace

import pytest

from adapters.errors import Unsupported
from adapters.job import BuildReport
from adapters.torch.passes.registry import PASSES, Pass, apply_passes
from bench.registry import BACKENDS, FRAMEWORKS


@pytest.fixture
def job():
    return SimpleNamespace(config=None, spec=None, report=BuildReport())


@pytest.fixture
def register_pass(monkeypatch):
    """Return a function that registers a pass whose entry is a local function."""
    functions = {}
    monkeypatch.setattr(Pass, "apply", lambda self, context: functions[self.identifier](context))

    def register(identifier, function, workaround=""):
        functions[identifier] = function
        monkeypatch.setitem(PASSES, identifier, Pass(identifier, "", workaround))

    return register


def test_passes_and_variants_have_identifiers():
    variants = [
        name for backend in BACKENDS.values() for names in backend.variants.values() for name in names
    ]
    assert [name for name in [*PASSES, *variants] if not re.fullmatch(r"[a-z][a-z0-9_]*", name)] == []


def test_workarounds_have_subject_and_explanation():
    workarounds = [item.workaround for item in PASSES.values() if item.workaround]
    assert [text for text in workarounds if not re.fullmatch(r"[^:]+: .+", text)] == []


def test_later_pass_overrides_decomposition(job, register_pass):
    register_pass("first", lambda context: context.decompositions.update(mm=min, div=min))
    register_pass("second", lambda context: context.decompositions.update(mm=max))
    with apply_passes(job, "first", "second") as decompositions:
        assert decompositions == {"mm": max, "div": min}


def test_only_recorded_workaround_is_reported(job, register_pass):
    register_pass(
        "effective", lambda context: context.record_workaround(operator="mm"), "{operator}: composed"
    )
    register_pass("ineffective", lambda context: None, "Pools: composed")
    with apply_passes(job, "effective", "ineffective"):
        pass
    assert job.report.workarounds == {"mm: composed"}


def test_refusal_restores_earlier_patches(job, register_pass):
    framework = SimpleNamespace(kernel="native")

    def refuse(context):
        raise Unsupported(framework.kernel)

    register_pass("first", lambda context: context.patch(framework, "kernel", "composed"))
    register_pass("second", lambda context: context.patch(framework, "kernel", "wrapped"))
    register_pass("refusing", refuse)
    with pytest.raises(Unsupported, match="wrapped"), apply_passes(job, "first", "second", "refusing"):
        pass
    assert framework.kernel == "native"


def read_pins(framework):
    return set(FRAMEWORKS[framework].requirements_file.read_text().split())


def test_iree_has_pins_of_torch():
    """test_patches.py relies on it: it probes IREE's passes in torch's environment."""
    assert read_pins("torch") < read_pins("iree")


def test_torchscript_shares_packages_with_xla():
    assert read_pins("torchscript") < read_pins("xla")
    assert FRAMEWORKS["torchscript"].python == FRAMEWORKS["xla"].python
