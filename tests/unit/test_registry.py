"""The manifests' keys, and lookups by name."""

import re

import pytest

from bench import registry
from bench.errors import UsageError, build_unknown_name_error
from bench.registry import ADAPTERS_DIRECTORY, BACKENDS, BASELINES, FRAMEWORKS, PREPARER, Lowering, Split

MANIFEST = """
python = "3.15.1"
size_gb = 1
packages = ["example"]
versioned = ["example"]
settings = ["EXAMPLE_"]
handover = ".transfer:Service"
lacks = { bf16 = "no bfloat16" }
split_from = { framework = "torch", version = "2.16" }

[devices.cuda]
environ = { THREADS = "{threads}" }
without_tf32 = { TF32 = "0" }

[backends.example-lowered]
path = "JIT"
summary = "An example"
run = ".runtime:Module"
lower = { framework = "jax", entry = ".stablehlo:save" }
"""


@pytest.fixture
def backend(tmp_path):
    file = tmp_path / "example" / "manifest.toml"
    file.parent.mkdir()
    file.write_text(MANIFEST)
    _, (backend,) = registry.read_manifest(file)
    return backend


def test_manifest_keys_map_to_typed_fields(backend):
    framework = backend.framework
    assert framework.variable_prefixes == ["EXAMPLE_"]
    assert framework.state_transfer == ".transfer:Service"
    assert framework.unsupported_precisions == {"bf16": "no bfloat16"}
    assert framework.split_from == Split("torch", "2.16")
    assert (framework.name, framework.family) == ("example", "torch")
    assert backend.lower == Lowering("jax", ".stablehlo:save")


def test_lowered_backend_needs_both_frameworks(backend):
    assert [framework.name for framework in backend.frameworks] == ["example", "jax"]
    assert backend.needs_graph and not backend.framework.needs_graph


def test_only_relative_entry_is_resolved(backend):
    assert backend.framework.resolve_entry(backend.run) == "stepbench_adapters.example.runtime:Module"
    assert backend.framework.resolve_entry("planted:Backend") == "planted:Backend"


def test_tf32_is_disabled_unless_requested(backend):
    assert backend.framework.get_environment_variables("cuda", "tf32") == {"THREADS": "{threads}"}
    assert backend.framework.get_environment_variables("cuda", "fp32")["TF32"] == "0"


def test_manifest_entries_name_existing_modules():
    entries = []
    for framework in FRAMEWORKS.values():
        entries += [(framework, entry) for entry in (framework.preparer, framework.state_transfer)]
    for backend in BACKENDS.values():
        entries += [(backend.framework, entry) for entry in (backend.run, backend.compile, backend.toolchain)]
        if backend.lower:
            entries.append((backend.frameworks[-1], backend.lower.entry))
    for framework, entry in entries:
        if entry:
            module, name = framework.resolve_entry(entry).split(":")
            file = ADAPTERS_DIRECTORY.joinpath(*module.split(".")[1:]).with_suffix(".py")
            assert re.search(rf"^(class|def) {name}\b", file.read_text(), re.MULTILINE), entry


def test_variants_are_identifiers_that_an_adapter_reads():
    source = "".join(file.read_text() for file in ADAPTERS_DIRECTORY.rglob("*.py"))
    variants = {name for backend in BACKENDS.values() for name in backend.variants.get("cpu", [])}
    assert variants
    assert all(name.isidentifier() and f'"{name}"' in source for name in variants)


def test_preparer_family_is_listed_first():
    is_other_family = [backend.framework.family != PREPARER.name for backend in BACKENDS.values()]
    assert is_other_family == sorted(is_other_family)


def test_every_supported_device_has_baseline():
    assert BASELINES.keys() == {device for framework in FRAMEWORKS.values() for device in framework.devices}


def test_unknown_framework_suggests_closest_name():
    with pytest.raises(UsageError, match=r"unknown framework 'Torhc'\. Did you mean 'torch'\?"):
        registry.get_framework("Torhc")


@pytest.mark.parametrize(
    ("name", "hint"), [("GPU", "Did you mean 'cuda'?"), ("x", "Choose from: cpu, cuda.")]
)
def test_unknown_name_uses_synonyms_or_lists_choices(name, hint):
    assert str(build_unknown_name_error("device", name, ["cpu", "cuda"], gpu="cuda")).endswith(hint)


def test_framework_that_only_lowers_has_no_backend():
    runtime, exporter = BACKENDS["onnxruntime-session"].frameworks
    assert exporter not in [backend.framework for backend in BACKENDS.values()]
    assert exporter.imports_workload and not runtime.imports_workload
