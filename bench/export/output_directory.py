"""The directory that `bench adopt` writes, and the name under which it is imported."""

import contextlib
import keyword
import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from adapters.standalone.settings import MANIFEST_PACKAGE
from bench.environments.installer import get_package_name, read_requirements
from bench.environments.training import CHECKPOINT_PIN
from bench.errors import UsageError
from bench.registry import PREPARER, Backend


def get_import_name(directory: Path) -> str:
    """Return the name of `directory`, with underscores where that is not an identifier."""
    name = unicodedata.normalize("NFKC", Path(os.path.abspath(directory)).name)  # noqa: PTH100  # as `import`
    name = "".join(character if f"_{character}".isidentifier() else "_" for character in name)
    if keyword.iskeyword(name):
        return f"{name}_"
    return name if name.isidentifier() else f"_{name}"


def validate_output_directory(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} exists, and was left as it is. Name a new or an empty directory.")
    absolute_path = directory.absolute()
    ancestor = next(path for path in [absolute_path, *absolute_path.parents] if path.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise UsageError(f"cannot make {directory}: {ancestor} is not a writable directory.")


def validate_import_name(directory: Path, backend: Backend, dependencies: Collection[str]) -> None:
    """Reject a package that would shadow another module, beside a script or when it is installed."""
    name = get_import_name(directory)
    sibling_file = directory.absolute().parent / f"{name}.py"
    if sibling_file.is_file():
        shadowed_module = sibling_file.name
    elif name in _list_library_names(backend, dependencies):
        shadowed_module = f"the library {name}"
    else:
        return
    raise UsageError(
        f"{directory} would be the Python package '{name}', and shadow {shadowed_module}. "
        f"Name another directory, such as adopted_{name}."
    )


def _list_library_names(backend: Backend, dependencies: Collection[str]) -> set[str]:
    distributions = {get_package_name(entry) for entry in (*dependencies, CHECKPOINT_PIN)}
    for framework in (PREPARER, *backend.frameworks):
        distributions |= read_requirements(framework.requirements_file).keys()
        distributions |= {re.sub(r"-.*", "", name) for name in framework.packages}  # a namespace package
    return {name.replace("-", "_") for name in distributions} | {*sys.stdlib_module_names, MANIFEST_PACKAGE}


@contextlib.contextmanager
def create_output_directory(directory: Path) -> Iterator[None]:
    """If the block raises, leave `directory` as it was: absent or empty."""
    validate_output_directory(directory)
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        remove_entries(directory)
        if is_new:
            directory.rmdir()
        raise


def remove_entries(directory: Path, retained_paths: Collection[Path] = ()) -> None:
    for path in directory.iterdir():
        if path in retained_paths:
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
