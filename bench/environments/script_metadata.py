"""Reads the requirements in a workload file's PEP 723 block."""

import re
import tomllib
import warnings
from pathlib import Path
from typing import Any

from bench.environments.project_indexes import reject_project_indexes
from bench.errors import UsageError

OPENING = "# /// script"
CLOSING = "# ///"
ANY_OPENING = re.compile(r"# /// [a-zA-Z0-9-]+")
PYTHON = "python"  # the name under which `requires-python` is listed among the requirements
# These do not decide where a package comes from. Any other key of `[tool.uv]` may.
IGNORED_UV_SETTINGS = {
    "compile-bytecode",
    "exclude-newer",
    "exclude-newer-package",
    "link-mode",
    "native-tls",
    "prerelease",
    "python-downloads",
    "python-preference",
    "resolution",
}


def parse_dependencies(file_name: str, source: str) -> tuple[str, ...]:
    """Return the sorted requirements. `requires-python = ">=3.12"` is among them as `python>=3.12`."""
    lines = [line.rstrip() for line in source.split("\n")]
    block = _find_block(file_name, lines)
    if block is None:
        return ()
    # With the lines before it left blank, TOML's errors have the file's line numbers.
    content = [""] * block.start + [lines[index][2:] for index in block]
    try:
        metadata = tomllib.loads("\n".join(content))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file_name}: the script block is not TOML: {error}.") from error
    location = f"{file_name}, line {block.start}"
    packages = _read_packages(location, metadata)
    if packages and (settings := _list_source_settings(metadata)):
        raise UsageError(
            f"{location}: {', '.join(settings)} is not supported, and without it a package could come from "
            'the wrong index. Remove it, and write "NAME @ URL" under dependencies or set UV_INDEX.'
        )
    if any("@" not in entry for entry in packages):
        reject_project_indexes(Path(file_name))
    return tuple(sorted([*packages, *_read_python_requirement(location, metadata)]))


def split_requirements(requirements: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """Return the packages' requirements, and the version specifier for Python, which may be empty."""
    if not requirements:
        return (), ""
    from packaging.requirements import Requirement

    packages = tuple(entry for entry in requirements if Requirement(entry).name != PYTHON)
    specifiers = [str(Requirement(entry).specifier) for entry in requirements if entry not in packages]
    return packages, ",".join(specifiers)


def _find_block(file_name: str, lines: list[str]) -> range | None:
    """Return the indexes of the content lines. The PEP ignores an unclosed block, and forbids a second."""
    blocks = []
    for start in (number for number, line in enumerate(lines, start=1) if line == OPENING):
        if (end := _find_closing_index(lines, start)) is not None:
            blocks.append(range(start, end))
            continue
        message = f"this script block is ignored: it needs '# ' before each line, and '{CLOSING}' as its last"
        warnings.warn_explicit(message, UserWarning, file_name, start)
    if len(blocks) > 1:
        raise UsageError(
            f"{file_name}, line {blocks[1].start}: a second script block is not allowed. "
            f"Merge it with that of line {blocks[0].start}."
        )
    return blocks[0] if blocks else None


def _find_closing_index(lines: list[str], start: int) -> int | None:
    """Return the last closing line of consecutive comments, since a TOML string may contain others."""
    closing_index = None
    for index, line in enumerate(lines[start:], start):
        starts_next_block = closing_index is not None and ANY_OPENING.fullmatch(line)
        if starts_next_block or line[:2] not in ("#", "# "):
            break
        if line == CLOSING:
            closing_index = index
    return closing_index


def _read_packages(location: str, metadata: dict[str, Any]) -> list[str]:
    requirements = metadata.get("dependencies", [])
    if not isinstance(requirements, list):
        raise UsageError(f'{location}: dependencies must be a list, such as ["timm"].')

    from packaging.requirements import InvalidRequirement, Requirement

    for entry in requirements:
        try:
            Requirement(entry)
        except (InvalidRequirement, TypeError) as error:
            raise UsageError(f"{location}: the dependency {entry!r} is not a requirement.") from error
    return requirements


def _read_python_requirement(location: str, metadata: dict[str, Any]) -> list[str]:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    value = metadata.get("requires-python", "")
    try:
        specifier = SpecifierSet(str(value))
    except InvalidSpecifier as error:
        raise UsageError(
            f'{location}: requires-python must be a version specifier, such as ">=3.12", not {value!r}.'
        ) from error
    return [f"{PYTHON}{specifier}"] if specifier else []


def _list_source_settings(metadata: dict[str, Any]) -> list[str]:
    """Return the dotted names of the tools' settings that can select an index or a package's source."""
    tools = _get_table(metadata, "tool")
    uv_settings = _get_table(tools, "uv")
    uv_names = [
        f"tool.uv.{key}" for key, value in uv_settings.items() if value and key not in IGNORED_UV_SETTINGS
    ]
    other_names = [
        f"tool.{tool}.source" for tool in ("pdm", "poetry") if _get_table(tools, tool).get("source")
    ]
    return uv_names + other_names


def _get_table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}
