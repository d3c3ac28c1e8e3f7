"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_RESULTS_DIRECTORY = Path("results")

ResultsOption = Annotated[Path, typer.Option("--results", metavar="DIR", help="The directory of runs.")]
RunArgument = Annotated[str | None, typer.Argument(help="A run's id or directory. Default: the newest.")]
StepsOption = Annotated[
    int, typer.Option(metavar="N", help="The length of the job that the recommendation is for.")
]
TimeoutOption = Annotated[float, typer.Option(metavar="SECONDS", help="For each request to a worker.")]
PythonsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--python", metavar="FRAMEWORK=PATH", help="Use this interpreter, and build no environment."
    ),
]
PinsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--pin", metavar="FRAMEWORK=VERSION", help="Use another version, in a separate environment."
    ),
]
CpuWheelsOption = Annotated[
    bool,
    typer.Option(
        "--cpu-wheels", envvar="STEPBENCH_CPU_WHEELS", help="Use the CPU-only builds, which are much smaller."
    ),
]
