"""Converts the arguments of `bench.run` to those of `bench run`, which has the defaults and validation."""

import os
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from os import PathLike

import typer

from bench.cli.run import run_benchmarks
from bench.errors import UsageError

_app = typer.Typer(add_completion=False)
_app.command()(run_benchmarks)
RUN_COMMAND = typer.main.get_command(_app)
# By the name of the argument, which is that of the long flag.
PARAMETERS = {
    parameter.opts[0].removeprefix("--").replace("-", "_"): parameter for parameter in RUN_COMMAND.params
}


def encode_arguments(arguments: Mapping[str, object]) -> list[str]:
    """Return the command line after `bench run`."""
    options = []
    workloads = []
    for name, value in arguments.items():
        if value is None:
            continue
        parameter = PARAMETERS[name]
        flag = parameter.opts[0]
        if name == "workloads":
            workloads = [_encode_scalar(name, item) for item in _list_items(name, value)]
        elif getattr(parameter, "is_flag", False):
            if not isinstance(value, bool):
                raise UsageError(f"`{name}` must be True or False, not {value!r}.")
            options += [flag] if value else []
        elif isinstance(value, Mapping) and "=" in str(parameter.metavar):
            options += [f"{flag}={setting}" for setting in _encode_settings(name, value)]
        else:
            items = _list_items(name, value) if parameter.multiple else [value]
            options += [f"{flag}={_encode_scalar(name, item)}" for item in items]
    return [*options, "--", *workloads]


def replace_flags(message: str) -> str:
    """Replace each flag of `bench run` in an error message with the name of its argument."""
    for name, parameter in PARAMETERS.items():
        if name != "workloads":
            flag = parameter.opts[0]
            pattern = rf"(?<!\S){flag}(?![\w=-])|(?<=Invalid value for )'{flag}'"  # the second is typer's
            message = re.sub(pattern, f"`{name}`", message)
    return message


def _list_items(name: str, value: object) -> list[object]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    items = list(value)
    if not items:  # an empty selection must not select the default, such as every backend
        raise UsageError(f"`{name}` is empty. Pass at least one value, or None for the default.")
    return items


def _encode_scalar(name: str, value: object) -> str:
    if isinstance(value, PathLike):
        value = os.fspath(value)
    if not isinstance(value, str | Real):
        raise UsageError(f"`{name}` cannot be {value!r}: expected one string, number or path.")
    return os.path.expanduser(str(value))  # noqa: PTH111 (`Path` would normalize a value that is no path)


def _encode_settings(name: str, settings: Mapping[object, object]) -> list[str]:
    if name != "set":
        return [f"{key}={_encode_scalar(name, value)}" for key, value in settings.items()]
    return [
        f"{key}={_encode_literal(item)}"
        for key, value in settings.items()
        for item in ([value] if isinstance(value, tuple) else _list_items(name, value))
    ]


def _encode_literal(value: object) -> str:
    # Unlike `repr`, `str` gives a literal for a NumPy scalar.
    return repr(str(os.fspath(value))) if isinstance(value, str | PathLike) else str(value)
