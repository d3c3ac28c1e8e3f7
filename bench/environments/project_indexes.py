"""Detects package indexes in the uv configuration of the project around a workload file.

`uv run FILE.py` would use them. The installer runs outside that project, and would ask the public index.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from bench.errors import UsageError

INDEX_SETTINGS = ("index-url", "extra-index-url", "find-links", "no-index")
INDEX_VARIABLES = ("UV_INDEX", "UV_CONFIG_FILE")  # with either, the user has chosen the installer's indexes


def reject_project_indexes(workload_file: Path) -> None:
    if any(map(os.environ.get, INDEX_VARIABLES)):
        return
    for directory in workload_file.resolve().parents:
        for config_file in (directory / "uv.toml", directory / "pyproject.toml"):
            if _has_custom_index(_read_uv_settings(config_file)):
                raise UsageError(
                    f"{config_file} selects a package index, which is not used for the dependencies of "
                    f'{workload_file.name}. Name it in UV_INDEX, or write each as "NAME @ URL".'
                )


def _read_uv_settings(config_file: Path) -> dict[str, Any]:
    if not config_file.is_file():
        return {}
    try:
        document = tomllib.loads(config_file.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UsageError(f"{config_file} may select a package index, but is not TOML: {error}.") from error
    return document if config_file.name == "uv.toml" else document.get("tool", {}).get("uv", {})


def _has_custom_index(settings: dict[str, Any]) -> bool:
    """An explicit index serves only the project's `sources`, which uv does not apply to a script."""
    indexes = settings.get("index", [])
    has_general_index = any(not (isinstance(index, dict) and index.get("explicit")) for index in indexes)
    return has_general_index or any(map(settings.get, INDEX_SETTINGS))
