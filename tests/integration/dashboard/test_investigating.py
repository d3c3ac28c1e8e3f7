"""From a failure to its cause, on real runs."""

import os
import re
import shutil

import pandas as pd
from playwright.sync_api import expect

from bench.analysis.results import load_run
from support.backends import create_planted_backend
from support.browser import (
    download_file,
    locate_charts,
    locate_main,
    navigate_to,
    read_table,
    select_option,
    select_run,
)
from support.commands import run_bench
from support.factories.stored_runs import copy_run
from support.paths import CASES, RECORDED_RUNS, REFERENCE_RUN

# Each planted bug's first wrong step and tensor, and the start of its likely cause.
DIAGNOSES = {
    "LargeLearningRate": ("step 1, 0.weight", "the optimizer's rule"),
    "LargeGradient": ("step 1, 0.weight", "the backward pass"),
    "StaleStatistics": ("step 1, 4.running_mean", "how buffers"),
    "FrozenBatch": ("step 2, loss", "the forward pass or its inputs"),
    "NotANumber": ("step 3, 6.weight", "an overflow"),
}
WITHOUT_PRIVILEGES = ["unshare", "--user"]  # root could read any directory


def test_mismatch_has_first_wrong_tensor_cause_and_log(page, visit, run_benchmark):
    run_benchmark("xor", *(create_planted_backend("torch-eager", f"torch_bugs:{name}") for name in DIAGNOSES))
    (cell_directory,) = run_benchmark.directory.glob("cells/*/NotANumber")
    (cell_directory / "graphs").mkdir(exist_ok=True)  # the planted backends are eager, and store none
    (cell_directory / "graphs" / "captured.py").write_text("def forward(): ...")
    visit(run_benchmark.directory.parent, "/correctness")
    for name, (location, cause) in DIAGNOSES.items():
        pattern = rf"{name}: ✗\smismatch[^✗]*First wrong: {location}\.[^✗]*Likely cause: {cause}"
        expect(locate_main(page)).to_contain_text(re.compile(pattern))
    page.get_by_role("link", name="log.txt").first.click()
    expect(locate_main(page)).to_contain_text("Files of LargeLearningRate")
    page.get_by_role("link", name="errors by tensor and step").click()
    expect(locate_main(page)).to_contain_text("LargeLearningRate: error by tensor and step")
    page.get_by_role("link", name="graphs/captured.py").click()
    expect(page.locator("code").last).to_contain_text("def forward(): ...")


def test_heat_map_has_first_wrong_tensor_although_many_are_worse(page, visit, tmp_path):
    def add_errors(checks):
        rows = checks.query("workload == 'vit' and backend == 'jax-jit' and process == 0")
        first = rows[rows.step == 2].index[-1]
        later = rows[(rows.step > 2) & (rows.tensor != checks.tensor[first])].index
        checks.loc[[first, *later], ["relative_error", "tolerance", "passed"]] = 1.0, 1e-4, False
        checks.loc[first, "relative_error"] = 1e-3
        add_errors.tensor = checks.tensor[first]
        return checks

    copy_run(REFERENCE_RUN, tmp_path / "run", checks=add_errors)
    visit(tmp_path, "/correctness?workload=vit&backend=jax-jit")
    expect(locate_main(page)).to_contain_text("The worst 24 of")
    expect(locate_charts(page).nth(1).locator(".role-axis-label").last.locator("text").first).to_have_text(
        add_errors.tensor
    )


def test_random_layer_checks_are_not_drawn_as_errors(page, visit_recorded):
    visit_recorded("/correctness?run=widths&backend=jax-jit")
    table = read_table(page, "distance")
    assert "spread of the loss" in set(table.statistic) and set(table.verdict) == {"passed"}
    expect(locate_charts(page).nth(1)).to_contain_text("embedding.weight")
    expect(locate_charts(page).nth(1)).not_to_contain_text("spread")
    assert read_table(page, "worst error")["worst error"].astype(float).max() < 1e-3


def test_one_click_leads_to_reason_line_and_log(page, visit, run_benchmark):
    names = ("Raises", "BreaksAdapter")
    planted = [create_planted_backend("torch-eager", f"torch_bugs:{name}") for name in names]
    run_benchmark(CASES / "data_dependent_branch.py", "torch-wholestep", *planted)
    visit(run_benchmark.directory.parent)
    statuses = read_table(page, "reason").set_index("cells").status.str[2:].to_dict()
    assert statuses == {
        "Raises": "failed",
        "BreaksAdapter": "failed in stepbench",
        "torch-wholestep": "unsupported",
    }

    page.get_by_role("link", name="torch-wholestep").click()
    expect(locate_main(page)).to_contain_text("data_dependent_branch.py, line 13")
    expect(page.locator("code").first).to_contain_text("return self.left(x) if x.mean() > 0")
    expect(page.locator("code").last).to_contain_text("Traceback")
    page.go_back()
    page.get_by_role("link", name="failed in stepbench").click()
    expect(locate_main(page)).to_contain_text("This is a bug in stepbench")
    expect(page.locator("code")).to_contain_text("AttributeError")
    select_option(page, "Backend", "Raises")
    expect(page.locator("code")).to_contain_text("no kernel for this")
    expect(locate_main(page)).not_to_contain_text("bug in stepbench")


def test_second_column_follows_the_filters(page, visit_recorded):
    def expect_benchmarks(*batch_sizes):
        row = locate_main(page).get_by_role("row", name="benchmark").get_by_role("cell")
        expect(row).to_have_text(["benchmark", *(f"xor on cpu, batch {size}" for size in batch_sizes)])

    visit_recorded("/inspect?run=batch-sizes")
    select_option(page, "Beside it", "torch-eager")
    expect_benchmarks(8, 8)
    select_option(page, "Batch size", "64")
    expect_benchmarks(64, 64)
    select_option(page, "Of the benchmark", "xor on cpu, batch 8")
    expect_benchmarks(64, 8)
    select_option(page, "Batch size", "8192")
    expect_benchmarks(8192, 8192)


def test_inspect_lists_passes(page, visit_recorded):
    visit_recorded("/inspect?run=reference&workload=mnist&backend=torch-wholestep")
    expect(locate_main(page).get_by_role("row", name="enabled passes")).to_contain_text("channels_last")


def test_history_shows_what_bench_compare_prints(page, visit_recorded):
    def expect_comparison(old_name):
        output = run_bench("compare", RECORDED_RUNS / old_name, RECORDED_RUNS / "batch-sizes").stdout
        for line in output.splitlines():
            if line.endswith("."):
                expect(locate_main(page)).to_contain_text(line)

    visit_recorded("/history?run=batch-sizes&batch_size=64&backend=jax-jit")
    expect(page).to_have_url(re.compile("old_run=old-version"))
    expect(locate_main(page)).to_contain_text("Versions changed for jax: jax 0.11.2 → 0.12.2")
    expect_comparison("old-version")
    assert "jax 0.11.2 → 0.12.2" in read_table(page, "changed").set_index("run").changed["batch-sizes"]
    expect(page.get_by_role("columnheader", name="AMD EPYC")).to_have_count(2)
    select_run(page, "Compared with", "other-machine")
    expect(locate_main(page)).to_contain_text("are not comparable: the old ran on")
    expect_comparison("other-machine")
    select_run(page, "Compared with", "widths")
    expect(locate_main(page)).to_contain_text("There is no comparison: the runs are not comparable")


def test_history_lists_what_got_slower(page, visit, tmp_path):
    def slow_down(samples):
        return samples.assign(step_ms=samples.step_ms.mask(samples.backend == "jax-jit", samples.step_ms * 9))

    old_run = shutil.copytree(RECORDED_RUNS / "old-version", tmp_path / "1")
    copy_run(old_run, tmp_path / "2", samples=slow_down)
    visit(tmp_path, "/history")
    ((change, _, backend, detail),) = read_table(page, "change").to_numpy()
    assert (change, backend) == ("slower", "jax-jit") and detail.endswith("(+800%)")
    assert list(pd.read_csv(download_file(page, "comparison.csv"), dtype=str).old_run) == ["1"]
    select_run(page, "Run", "· 1")
    select_run(page, "Compared with", "· 2")
    expect(page.get_by_role("cell", name="faster", exact=True)).to_be_visible()


def test_run_is_shown_once_its_copy_has_ended(page, visit, tmp_path):
    source = RECORDED_RUNS / "old-version"
    run = shutil.copytree(source, tmp_path / "run")
    for name in ("cells.parquet", "samples.parquet"):
        os.truncate(run / name, 100)
    visit(tmp_path, "/speed")
    for name in ("cells.parquet", "samples.parquet"):
        expect(locate_main(page)).to_contain_text(f"the run run is damaged: {name}")
        shutil.copy2(source / name, run / name)  # with the modification time, as `rsync -t` does
    expect(locate_charts(page)).to_have_count(4)
    expect(locate_main(page)).not_to_contain_text("damaged")


def test_unreadable_directories_are_named(page, visit, tmp_path):
    results = tmp_path / "results"
    private_run = shutil.copytree(RECORDED_RUNS / "modes", results / "private")
    run = shutil.copytree(RECORDED_RUNS / "old-version", results / "run")
    (cell_directory := run / load_run(run)[0].cells[0].directory).mkdir(parents=True)
    visit(results, prefix=WITHOUT_PRIVILEGES)
    expect(page).to_have_url(re.compile("run=private"))
    for directory in (cell_directory, private_run, results):
        directory.chmod(0)
    expect(locate_main(page)).to_contain_text(
        f"cannot read the results directory {results}: Permission denied"
    )
    results.chmod(0o700)
    expect(locate_main(page)).to_contain_text(
        "the run private cannot be read: cells.parquet: permission denied"
    )
    select_run(page, "Run", "· run")
    expect(page).to_have_url(re.compile("run=run"))
    expect(locate_main(page)).to_contain_text("Workload × backend")
    navigate_to(page, "Inspect")
    expect(locate_main(page)).to_contain_text(re.compile("This cannot be shown: .*Permission denied"))
    cell_directory.chmod(0o700)
    private_run.chmod(0o700)
