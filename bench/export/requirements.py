"""An adopted directory's requirements, and the command that installs them with the directory."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from bench.environments.installation import Environment
from bench.environments.installer import get_package_name
from bench.environments.project_indexes import INDEX_VARIABLES
from bench.environments.runtime import Runtime
from bench.environments.training import CPU_LABEL
from bench.registry import Framework


@dataclass(frozen=True)
class Requirements:
    python_version: str  # major and minor
    pins: list[str]  # for requirements.txt
    is_complete: bool  # `pins` has every package, and not only the main ones
    dependencies: list[str]  # for pyproject.toml: pip resolves the rest in the user's environment
    index_variables: Sequence[str] = ()  # those that selected the index of the workload's dependencies

    def restrict(self, names: Collection[str]) -> "Requirements":
        """Keep only the packages in `names`, or all if it is empty."""
        if not names:
            return self
        pins = [pin for pin in self.pins if get_package_name(pin) in names]
        dependencies = [line for line in self.dependencies if get_package_name(line) in names]
        return replace(self, pins=pins, dependencies=dependencies)

    def format_file(self) -> str:
        if self.is_complete:
            comment = "# Every package is listed: install with --no-deps."
        else:
            comment = "# The main packages of the interpreter that --python named."
        return "\n".join([comment, *self.pins, ""])

    def format_install_command(self) -> str:
        pip_install = f"python{self.python_version} -m venv .venv && .venv/bin/pip install"
        arguments = f"{'--no-deps ' if self.is_complete else ''}-r requirements.txt ."
        if has_cpu_builds := any(pin.endswith(CPU_LABEL) for pin in self.pins):
            arguments = f"--torch-backend cpu {arguments}"  # uv knows their index
        # pip would look up a private name in the public index. The shell stops if such a variable is unset.
        assignments = "".join(f'{name}="${{{name}:?}}" ' for name in self.index_variables)
        if assignments or has_cpu_builds:
            return f"{pip_install} uv && {assignments}.venv/bin/uv pip install {arguments}"
        return f"{pip_install} {arguments}"


def create_requirements(
    runtime: Runtime,
    python_version: str,
    frameworks: Sequence[Framework],
    other_requirements: Sequence[str],
    *,
    has_workload_dependencies: bool,
) -> Requirements:
    """The package imports `frameworks`. Its script or its workload also needs `other_requirements`."""
    pins = runtime.read_pins()
    main_names = [name for framework in frameworks for name in framework.packages]
    main_pins = {name: pins[name] for name in main_names if name in pins}
    dependencies = dict(main_pins)
    if isinstance(runtime.interpreter, Environment):
        # These have the framework's extras, and the upper bounds that its metadata lacks.
        lines = runtime.interpreter.spec.list_requirements()
        dependencies |= {get_package_name(line): line for line in lines}
    else:
        # As they were declared, since an installed version does not show the URL that it came from.
        pins = {get_package_name(entry): entry for entry in other_requirements} | main_pins
    return Requirements(
        python_version.rpartition(".")[0],
        list(pins.values()),
        is_complete=isinstance(runtime.interpreter, Environment),
        dependencies=[line.partition("+")[0] for line in dependencies.values()],  # any build satisfies it
        index_variables=[
            name for name in INDEX_VARIABLES if has_workload_dependencies and os.environ.get(name)
        ],
    )
