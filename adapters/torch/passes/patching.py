"""Context managers that change a framework's global state, and restore it on exit."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any


class MissingPatchTarget(RuntimeError):
    """The installed version of a framework lacks what a patch replaces."""


class PatchStack(contextlib.ExitStack):
    """An `ExitStack` that can suspend the patches given to `install`."""

    def __init__(self) -> None:
        super().__init__()
        self._factories: list[Callable[[], Any]] = []
        self._active_patches: list[Any] = []

    def install(self, create_patch: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Enter the context manager that `create_patch` returns. The stack must not be suspended."""
        factory = functools.partial(create_patch, *args, **kwargs)
        self._enter_patch(factory())
        self._factories.append(factory)
        self.callback(self._remove_last_patch)

    def suspend(self) -> None:
        while self._active_patches:
            self._active_patches.pop().__exit__(None, None, None)

    def resume(self) -> None:
        for factory in self._factories[len(self._active_patches) :]:
            self._enter_patch(factory())

    def _enter_patch(self, patch: Any) -> None:
        patch.__enter__()
        self._active_patches.append(patch)

    def _remove_last_patch(self) -> None:
        self._factories.pop()
        if self._active_patches:
            self._active_patches.pop().__exit__(None, None, None)


def get_patch_target(owner: Any, name: str) -> Any:
    """Return the attribute `name` of `owner`, unbound if `owner` is the class that defines it."""
    if not hasattr(owner, name):
        owner_name = getattr(owner, "__name__", type(owner).__name__)
        raise MissingPatchTarget(
            f"cannot patch {owner_name}.{name}: the installed version has no such attribute. "
            "Use the pinned version of the framework, or update the patch."
        )
    return vars(owner).get(name, getattr(owner, name))


@contextlib.contextmanager
def patch_attribute(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    """Raise `MissingPatchTarget` if `owner` has no attribute `name`: setting it would have no effect."""
    original = get_patch_target(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def patch_environment_variable(name: str, value: str) -> Iterator[None]:
    original = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if original is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = original


@contextlib.contextmanager
def patch_python_kernels(operator: Any, kernels: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    """Replace all the kernels that PyTorch's Python dispatcher has for `operator`, by dispatch key."""
    registered = get_patch_target(operator, "py_kernels")
    dispatch_cache = get_patch_target(operator, "_dispatch_cache")
    original = dict(registered)
    registered.clear()
    registered.update(kernels)
    dispatch_cache.clear()
    try:
        yield
    finally:
        for key in kernels:  # not `clear`: a lazy import may have registered other kernels since
            registered.pop(key, None)
        registered.update(original)
        dispatch_cache.clear()
