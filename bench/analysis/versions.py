"""The difference between the package versions of two cells."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VersionChange:
    package: str
    old: str | None  # None if the package was added
    new: str | None  # None if it was removed


def diff_versions(old: dict[str, str], new: dict[str, str]) -> list[VersionChange]:
    return [
        VersionChange(package, old.get(package), new.get(package))
        for package in old | new
        if old.get(package) != new.get(package)
    ]
