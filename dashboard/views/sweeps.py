"""How the ranking changes with the batch size, or with a constant that `--set` gave."""

from collections.abc import Iterator

import pandas as pd

from bench.analysis.ranking import summarize_ranking
from bench.analysis.results import BenchmarkResult
from bench.analysis.sweeps import BATCH_SIZE, LeaderChange, Sweep, find_leader_changes
from bench.reporting.cell_text import format_speedup
from bench.reporting.formatting import EMPTY_ENTRY
from dashboard.blocks import Block, Chart, Heading, Row, Table, Text, link_benchmark
from dashboard.charts.speed import plot_sweep
from dashboard.downloads import Download
from dashboard.views.speed import build_speed_frame

HINT = "To see where the ranking flips, run with several values of --batch-size or --set."


def build_sweeps(result: BenchmarkResult, sweeps: list[Sweep]) -> Iterator[Block]:
    if not sweeps:
        yield Text(HINT, "caption")
    for index, sweep in enumerate(sweeps, start=1):
        data = pd.concat(
            build_speed_frame(each).assign(
                workload=each.key.workload, batch_size=each.key.batch_size, setting=sweep.setting, value=value
            )
            for value, each in sweep.results.items()
        )
        timed_cells = data[(data.status == "verified") & data.speedup.notna()]
        if timed_cells.empty:
            continue
        flips = [Text(format_leader_change(sweep.setting, change)) for change in find_leader_changes(sweep)]
        no_flip = Text("No flip: at each value a leader of the previous value also leads or ties.")
        name = "batch-sizes" if sweep.setting == BATCH_SIZE else f"sweep-{index}"
        table = Table(_list_leaders(sweep), Download(name, data, result), numeric_columns=["speedup"])
        yield Heading(f"Speedup by {sweep.setting}")
        chart = plot_sweep(timed_cells, sweep.setting, list(sweep.results))
        yield Row([[Chart(chart)], [*(flips or [no_flip]), table]])


def format_leader_change(setting: str, change: LeaderChange) -> str:
    first = f"{change.first_value} ({', '.join(change.first_leaders)})"
    second = f"{change.second_value} ({', '.join(change.second_leaders)})"
    return f"The ranking flips from {setting} {first} to {second}."


def _list_leaders(sweep: Sweep) -> pd.DataFrame:
    rows = []
    for value, result in sweep.results.items():
        summary = summarize_ranking(result.cells)
        leaders = summary.leaders if summary else []
        speedup = format_speedup(result.cells_by_backend[leaders[0]]) if leaders else EMPTY_ENTRY
        rows.append((link_benchmark(value, "speed", result), ", ".join(leaders) or "no winner", speedup))
    return pd.DataFrame(rows, columns=[sweep.setting, "fastest, with its ties", "speedup"])
