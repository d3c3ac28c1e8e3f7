"""An interpreter with its overlay: what an adopted directory is tested in, and takes its pins from."""

import os
from dataclasses import dataclass

from bench.config import Interpreter
from bench.environments import installation, overlays
from bench.environments.installation import Environment
from bench.environments.installer import Pins, get_distribution_name, get_package_name
from bench.environments.overlays import Overlay

PRINT_PINS = """from importlib.metadata import distributions
print(*(f"{each.metadata['Name']}=={each.version}" for each in distributions()), sep="\\n")"""


@dataclass(frozen=True)
class Runtime:
    interpreter: Interpreter
    overlay: Overlay | None = None

    @property
    def command(self) -> list[str]:
        """Run it with `environ`. It writes no bytecode, which would contain absolute paths."""
        return [str(self.interpreter.python), "-sB" if self.interpreter.is_managed else "-B"]

    @property
    def environ(self) -> dict[str, str]:
        overlay_path = str(self.overlay.directory) if self.overlay else None
        inherited_path = None if self.interpreter.is_managed else os.environ.get("PYTHONPATH")
        return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, (overlay_path, inherited_path)))}

    def read_pins(self) -> Pins:
        """Return the pin of every package that can be imported."""
        return _read_interpreter_pins(self.interpreter) | (self.overlay.pins if self.overlay else {})


def _read_interpreter_pins(interpreter: Interpreter) -> Pins:
    if isinstance(interpreter, Environment):
        return installation.read_pins(interpreter.spec)
    pins: Pins = {}
    for line in overlays.query_interpreter(interpreter, PRINT_PINS).splitlines():
        pin = f"{get_distribution_name(line)}=={line.rpartition('==')[2]}"
        pins.setdefault(get_package_name(line), pin)  # the first on `sys.path` is imported
    return pins
