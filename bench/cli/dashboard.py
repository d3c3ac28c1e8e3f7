"""`bench dashboard`."""

from typing import Annotated

import typer

from bench.cli.options import DEFAULT_RESULTS_DIRECTORY, ResultsOption


def serve_dashboard(
    results_directory: ResultsOption = DEFAULT_RESULTS_DIRECTORY,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free from 8501.")
    ] = None,
) -> None:
    """Serve the recommendations and their evidence to a browser on this machine."""
    from dashboard.server import run_server  # an offline server has no Streamlit

    run_server(results_directory, port)
