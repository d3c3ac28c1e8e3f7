"""Decides when a kind of batch gets a program. It depends on counts alone, so a resumed run decides alike."""

from collections.abc import Collection
from dataclasses import dataclass, field

MIN_EAGER_STEP_COUNT = 10  # before a build. It doubles with each build for one key.


@dataclass
class BuildHistory:
    """The keys of its dicts are results of `describe_batches`."""

    variable_keys: list[str]  # of `param_groups`, whose values are a program's inputs
    eager_step_counts: dict[str, int] = field(default_factory=dict)  # since the last build
    build_counts: dict[str, int] = field(default_factory=dict)
    has_program: dict[str, bool] = field(default_factory=dict)  # False if the last build failed

    def add_variable_keys(self, keys: Collection[str]) -> bool:
        """Return whether any is new."""
        new_keys = sorted(set(keys).difference(self.variable_keys))
        self.variable_keys += new_keys
        return bool(new_keys)

    def is_due(self, key: str, is_built: bool) -> bool:
        """`is_built` says whether this process has a program for `key`."""
        if not self.build_counts or self.is_resumed(key, is_built):
            return True
        return self.eager_step_counts.get(key, 0) >= MIN_EAGER_STEP_COUNT << self.build_counts.get(key, 0)

    def is_resumed(self, key: str, is_built: bool) -> bool:
        return self.has_program.get(key, False) and not is_built

    def add_eager_step(self, key: str) -> None:
        self.eager_step_counts[key] = self.eager_step_counts.get(key, 0) + 1

    def add_build(self, key: str, has_program: bool, is_replacement: bool) -> None:
        if not self.is_resumed(key, is_replacement):
            self.build_counts[key] = self.build_counts.get(key, 0) + 1
            self.eager_step_counts[key] = 0
        self.has_program[key] = has_program
