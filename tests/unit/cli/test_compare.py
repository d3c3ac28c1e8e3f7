"""`bench compare` on results directories, in each format."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from bench.cli.app import app
from bench.errors import UsageError
from support.factories.records import BASELINE, BENCHMARK, make_cell, make_samples, write_run
from support.paths import REPOSITORY


@pytest.fixture(autouse=True)
def base_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_benchmark("base/1")


def write_benchmark(run_directory, workload="xor", step_ms=10, batch_size=4, **fields):
    benchmark = replace(BENCHMARK, workload=workload, batch_size=batch_size)
    samples = make_samples(BASELINE, step_ms, benchmark=benchmark)
    write_run(Path(run_directory), make_cell(benchmark=benchmark, **fields), samples=samples)


def run_compare(*arguments):
    return CliRunner().invoke(app, ["compare", *arguments], catch_exceptions=False)


def read_document(*options):
    return json.loads(
        run_compare("base", "head", "--format=json", *options).stdout, parse_constant=pytest.fail
    )


@pytest.mark.parametrize(
    ("fields", "exit_status", "verdict"),
    [
        ({}, 0, "no_regression"),
        ({"step_ms": 20}, 1, "regression"),
        ({"status": "mismatch"}, 1, "regression"),
        ({"status": "unsupported", "threads": 8}, 1, "regression"),
        ({"threads": 8}, 3, "inconclusive"),
        ({"noisy": True}, 3, "inconclusive"),
    ],
)
def test_exit_status_is_same_in_each_format(fields, exit_status, verdict):
    write_benchmark("head/2", **fields)
    document = read_document()
    assert document["verdict"] == verdict
    for output_format in ("table", "json", "markdown"):
        result = run_compare("base", "head", f"--format={output_format}")
        assert result.exit_code == exit_status
        assert document["summary"] in result.stdout.replace("\\", "")


def test_every_run_of_directory_is_compared():
    write_benchmark("base/2", "vit")
    write_benchmark("head/3", step_ms=20)
    document = read_document("--threshold=200")
    assert (document["verdict"], document["unjudged_cell_count"]) == ("inconclusive", 1)

    write_benchmark("head/4", "vit")
    document = read_document()
    assert (document["old_runs"], document["new_runs"]) == (["1", "2"], ["3", "4"])
    assert (document["common_cell_count"], document["judged_time_count"]) == (2, 2)
    (change,) = document["changes"]
    assert (change["kind"], change["workload"], change["is_regression"]) == ("slower", "xor", True)
    assert [change["old_ms"], change["new_ms"], change["ratio"]] == pytest.approx([10, 20, 2])


@pytest.mark.parametrize("batch_size", [4, None])
def test_repeated_benchmark_is_usage_error(batch_size):
    write_benchmark("head/2", status="failed", batch_size=batch_size)
    write_benchmark("head/3")
    for arguments in (["base", "head"], ["head", "base"]):
        with pytest.raises(UsageError, match=r"batch 4 is in both head/. and head/."):
            run_compare(*arguments)
    assert run_compare("base", "3", "--results=head").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["base", "./base"], "OLD and NEW both have the run"),
        (["base/1", "base"], "OLD and NEW both have the run"),
        (["base", "absent"], "'absent' is neither a directory nor the id of a run in results"),
        (["base", "", "--results=other"], "'' is neither"),
        (["base", "run-3", "--results=other"], "Did you mean 'run-2'?"),
        (["base", "empty"], "there are no runs in the directory empty"),
        (["base", "other"], "the runs are not comparable"),
        (["base", "other", "--format=md"], "Did you mean 'markdown'?"),
    ],
)
def test_invalid_arguments_are_usage_error(arguments, message):
    Path("empty/interrupted-run").mkdir(parents=True)
    write_benchmark("other/run-2", "vit")
    with pytest.raises(UsageError, match=re.escape(message)):
        run_compare(*arguments)


def test_json_is_strict_and_has_documented_keys():
    write_benchmark("head/2", status="failed", reason="no memory", versions={"python": "3.15.0"})
    document = read_document("--threshold=inf")
    assert document["threshold_percent"] is None
    (change,) = document["changes"]
    assert (change["old_status"], change["new_status"]) == ("verified", "failed")
    assert (change["reason"], change["ratio"]) == ("no memory", None)
    (version_change,) = document["version_changes"]
    assert version_change == {"framework": "torch", "package": "torch", "old": "2.0", "new": None}
    key_table = (REPOSITORY / "docs" / "automation.md").read_text().partition("| Key |")[2]
    assert not [key for key in [*document, *change, *version_change] if f"`{key}`" not in key_table]


def test_markdown_keeps_stored_text_literal():
    text = "<img src=x> [a](http://b) **c** | `d`\n# e"
    write_benchmark("head/2", status="failed", reason=text, cpu=text)
    write_benchmark("base/3", "vit")
    write_benchmark("head/4", "vit", cpu=text)
    write_benchmark("head/5", text)
    html = MarkdownIt().enable("table").render(run_compare("base", "head", "--format=markdown").stdout)
    assert html.count("&lt;img src=x&gt; [a](http://b) **c** | `d` # e") == 4
    assert (html.count("<td>"), html.count("<strong>")) == (4, 1)
