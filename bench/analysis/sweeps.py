"""The benchmarks of a run that differ in one setting: the batch size, or a constant that `--set` gave."""

import itertools
from dataclasses import dataclass

from bench.analysis.ranking import find_leaders
from bench.analysis.results import BenchmarkResult

BATCH_SIZE = "batch size"  # the name of no constant


@dataclass(frozen=True)
class Sweep:
    setting: str
    results: dict[str, BenchmarkResult]  # by the setting's value, in ascending order if all are numbers


@dataclass(frozen=True)
class LeaderChange:
    """Two consecutive values that have no leader in common."""

    first_value: str
    first_leaders: list[str]
    second_value: str
    second_leaders: list[str]


def find_sweeps(result: BenchmarkResult, run: list[BenchmarkResult]) -> list[Sweep]:
    """Return a sweep through `result` for each setting that has several values."""
    sweeps = [_select_sweep(result, run, setting) for setting in _get_settings(result)]
    return [sweep for sweep in sweeps if len(sweep.results) > 1]


def find_leader_changes(sweep: Sweep) -> list[LeaderChange]:
    """Find where no backend that leads at one value, alone or tied, also leads at the next."""
    leaders = {value: find_leaders(result.cells) for value, result in sweep.results.items()}
    return [
        LeaderChange(first, leaders[first], second, leaders[second])
        for first, second in itertools.pairwise(value for value in leaders if leaders[value])
        if set(leaders[first]).isdisjoint(leaders[second])
    ]


def _get_settings(result: BenchmarkResult) -> dict[str, str]:
    overrides = result.first_cell.overrides
    if result.key.batch_size is None or "BATCH_SIZE" in overrides:  # that constant sets it too
        return overrides
    return {BATCH_SIZE: str(result.key.batch_size)} | overrides


def _select_sweep(result: BenchmarkResult, run: list[BenchmarkResult], setting: str) -> Sweep:
    def describe_others(each: BenchmarkResult) -> object:
        key = each.key
        settings = _get_settings(each) | {setting: ""}
        return each.first_cell.workload_stem, key.device, key.precision, key.mode, each.machine, settings

    results = {
        _get_settings(other)[setting]: other
        for other in run
        if setting in _get_settings(other) and describe_others(other) == describe_others(result)
    }
    try:
        return Sweep(setting, {value: results[value] for value in sorted(results, key=float)})
    except ValueError:
        return Sweep(setting, results)
