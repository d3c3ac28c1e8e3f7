"""The host: plans a run, drives the workers, and verifies and stores their results. Imports no framework."""

__all__ = ["UsageError", "load_results", "run"]

TYPE_CHECKING = False  # importing `typing` would take longer than importing this package
if TYPE_CHECKING:
    from bench.api import UsageError, load_results, run
else:

    def __getattr__(name: str) -> object:
        """Import the API, and pandas with it, on first use. Python 3.12 ignores `__lazy_modules__`."""
        if name not in __all__:
            raise AttributeError(f"module 'bench' has no attribute {name!r}")
        import bench.api

        return getattr(bench.api, name)

    def __dir__() -> list[str]:
        return __all__
