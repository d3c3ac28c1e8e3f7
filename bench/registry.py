"""The frameworks and backends in the adapters' manifests, and the built-in workloads."""

import fnmatch
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import adapters
from bench.config import MODES
from bench.errors import build_unknown_name_error

ADAPTERS_DIRECTORY = Path(adapters.__file__).parent
WORKLOADS = {
    name: Path(__file__).with_name("workloads") / f"{name}.py"
    for name in ("xor", "mnist", "vit", "vit-patch")
}
# The manifest keys whose fields have another name.
FIELD_NAMES = {
    "handover": "state_transfer",
    "lacks": "unsupported_precisions",
    "settings": "variable_prefixes",
}


@dataclass(frozen=True)
class DeviceSupport:
    # A worker's environment variables. `{threads}` is substituted, and `{cache}`: one directory per cell.
    environ: dict[str, str] = field(default_factory=dict)
    without_tf32: dict[str, str] = field(default_factory=dict)  # added unless the precision is tf32
    unavailable: str | None = None  # the reason


@dataclass(frozen=True)
class Split:
    """From `version` on, `framework` cannot run some backends, so they have a separate environment."""

    framework: str
    version: str


@dataclass(frozen=True)
class Lowering:
    """An entry point of another framework. It runs before a backend's `compile`, or else in its place."""

    framework: str
    entry: str


@dataclass(frozen=True, eq=False)
class Preload:
    """Modules that a fork server imports once. The module of each of `entries` must import all of them."""

    imports: list[str]
    entries: list[str] = field(default_factory=lambda: ["*"])  # globs of `module:name`
    environ: dict[str, str] = field(default_factory=dict)  # set only during these imports


@dataclass(frozen=True)
class WithoutCuda:
    """How a framework's environment differs if no cell uses CUDA. The sizes are as in `Framework`."""

    size_gb: float | None = None
    shared_gb: dict[str, float] = field(default_factory=dict)
    omitted: list[str] = field(default_factory=list)  # globs; the preparer's apply wherever it is installed
    # Another package for a package, or another pin for a pin. `platform.machine()` selects the table.
    substitutes: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Framework:
    name: str
    python: str
    size_gb: float
    packages: list[str]  # their versions are recorded
    devices: dict[str, DeviceSupport]
    versioned: list[str]  # the packages whose version `--pin` sets
    shared_gb: dict[str, float] = field(default_factory=dict)  # the part of `size_gb`, by other framework
    without_cuda: WithoutCuda = field(default_factory=WithoutCuda)
    cpu_builds: list[str] = field(default_factory=list)  # the packages that have a `+cpu` build
    needs_graph: bool = False  # it cannot import the PyTorch model, and reads the exported graph
    preparer: str | None = None
    preload: list[Preload] = field(default_factory=list)  # an entry gets each that matches, in order
    state_transfer: str | None = None  # the preparer's service for `bench adopt`
    predictor_export: str | None = None  # and for `bench adopt --mode infer`
    runtime: list[str] = field(default_factory=list)  # the pins that a saved program needs; empty for all
    variable_prefixes: list[str] = field(default_factory=list)  # of the environment variables that it reads
    unsupported_precisions: dict[str, str] = field(default_factory=dict)  # each with the reason
    split_from: Split | None = None

    @property
    def family(self) -> str:
        """The value of the `framework` column in results."""
        return self.split_from.framework if self.split_from else self.name

    @property
    def imports_workload(self) -> bool:
        """Whether it has the preparer's framework, without which no workload file can be imported."""
        return set(PREPARER.versioned) <= set(self.packages)

    @property
    def requirements_file(self) -> Path:
        return ADAPTERS_DIRECTORY / self.name / "requirements.txt"

    def resolve_entry(self, entry: str) -> str:
        """Return the absolute form of a `module:name` or a module from the manifest."""
        return f"stepbench_adapters.{self.name}{entry}" if entry.startswith(".") else entry

    def list_preloads(self, entry: str) -> tuple[Preload, ...]:
        return tuple(
            preload
            for preload in self.preload
            if any(fnmatch.fnmatchcase(entry, pattern) for pattern in preload.entries)
        )

    def get_environment_variables(self, device: str, precision: str) -> dict[str, str]:
        support = self.devices[device]
        return support.environ | ({} if precision == "tf32" else support.without_tf32)


@dataclass(frozen=True)
class Backend:
    name: str
    framework: Framework
    path: str
    summary: str
    run: str  # `module:Class`; a module that starts with a dot is in the framework's adapter
    compile: str | None = None  # `module:function`, which writes the file that `run` loads
    lower: Lowering | None = None
    toolchain: str | None = None  # `module:function`, which compiles a trivial program (runner/toolchains.py)
    modes: list[str] = field(default_factory=lambda: list(MODES))  # it has no cell in any other
    needs_cxx: bool = False
    keyed: bool = False  # its program has no random generator, and carries a key in its state
    baseline: list[str] = field(default_factory=list)  # the devices on which it is the baseline
    stock: bool = False  # a mode of the preparer's framework that needs no change to the user's loop
    on_request: bool = False  # without `--tune`, a pattern that matches a default backend omits it
    likely_leader: list[str] = field(default_factory=list)  # the devices on which `--quick` runs it
    unavailable: dict[str, str] = field(default_factory=dict)  # the reason, by device
    variants: dict[str, list[str]] = field(default_factory=dict)  # alternative builds, by device

    @property
    def frameworks(self) -> list[Framework]:
        """`framework`, followed by the framework of `lower` if there is one."""
        return [self.framework, FRAMEWORKS[self.lower.framework]] if self.lower else [self.framework]

    @property
    def needs_graph(self) -> bool:
        """False if the last of `frameworks` imports the workload file."""
        return any(framework.needs_graph for framework in self.frameworks)

    @property
    def has_program(self) -> bool:
        """Whether `run` loads a file that another process wrote."""
        return bool(self.compile or self.lower)


def read_manifest(file: Path) -> tuple[Framework, list[Backend]]:
    """The framework is named after the directory of `file`. One that only lowers has no backend."""
    manifest = tomllib.loads(file.read_text(encoding="utf-8"))
    backend_tables = manifest.pop("backends", {})
    fields = {FIELD_NAMES.get(key, key): value for key, value in manifest.items()}
    fields["devices"] = {name: DeviceSupport(**table) for name, table in fields["devices"].items()}
    fields["without_cuda"] = WithoutCuda(**fields.get("without_cuda", {}))
    fields["preload"] = [Preload(**table) for table in fields.get("preload", [])]
    if "split_from" in fields:
        fields["split_from"] = Split(**fields["split_from"])
    framework = Framework(file.parent.name, **fields)
    for table in backend_tables.values():
        if "lower" in table:
            table["lower"] = Lowering(**table["lower"])
    return framework, [Backend(name, framework, **table) for name, table in backend_tables.items()]


def _read_manifests() -> list[tuple[Framework, list[Backend]]]:
    """Return all adapters, with those of the preparer's family first."""
    manifests = list(map(read_manifest, sorted(ADAPTERS_DIRECTORY.glob("*/manifest.toml"))))
    preparer_name = next(framework.name for framework, _ in manifests if framework.preparer)
    return sorted(manifests, key=lambda manifest: manifest[0].family != preparer_name)


_MANIFESTS = _read_manifests()
FRAMEWORKS = {framework.name: framework for framework, _ in _MANIFESTS}
BACKENDS = {backend.name: backend for _, backends in _MANIFESTS for backend in backends}
BASELINES = {device: backend for backend in BACKENDS.values() for device in backend.baseline}
PREPARER = next(framework for framework in FRAMEWORKS.values() if framework.preparer)


def get_framework(name: str) -> Framework:
    if name not in FRAMEWORKS:
        raise build_unknown_name_error("framework", name, FRAMEWORKS)
    return FRAMEWORKS[name]
