"""Registers the commands.

`bench --help` imports every command's module, so each lists its slow imports in `__lazy_modules__`. Python
3.12 ignores that list, and an offline server has no Streamlit, so `dashboard` is imported inside functions.
"""

import typer

from bench.cli import env
from bench.cli.adopt import adopt_backend
from bench.cli.compare import compare_runs
from bench.cli.dashboard import serve_dashboard
from bench.cli.list import list_inventory
from bench.cli.new import create_workload_file
from bench.cli.report import write_report
from bench.cli.run import run_benchmarks
from bench.cli.show import show_run

app = typer.Typer(
    help="Which backend should I train this model on, and can I trust it?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("run")(run_benchmarks)
app.command("new")(create_workload_file)
app.command("show")(show_run)
app.command("report")(write_report)
app.command("compare")(compare_runs)
app.command("adopt")(adopt_backend)
app.command("list")(list_inventory)
app.command("dashboard")(serve_dashboard)
app.add_typer(env.app, name="env")
