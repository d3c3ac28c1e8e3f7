"""`bench list`."""

__lazy_modules__ = ["bench.environments.spec", "bench.reporting", "bench.runner.plan"]

from bench.cli.options import CpuWheelsOption, PythonsOption
from bench.environments.spec import parse_wheel_options
from bench.reporting import inventory, terminal
from bench.runner.plan import parse_pythons


def list_inventory(pythons: PythonsOption = None, cpu_wheels: CpuWheelsOption = False) -> None:
    """Workloads, backends and devices, and why any is unavailable here."""
    wheels = parse_wheel_options((), cpu_wheels)
    terminal.create_console().print(inventory.render_inventory(parse_pythons(pythons or ()), wheels))
