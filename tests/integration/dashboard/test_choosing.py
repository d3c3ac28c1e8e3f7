"""From the first page to a decision, on real runs."""

import json
import re
import shlex
import shutil
import statistics
import subprocess

import pandas as pd
import pytest
from playwright.sync_api import expect

from bench.analysis.results import load_run
from bench.reporting.formatting import format_duration, format_loss, format_number
from bench.storage.run_state import mark_in_progress
from support.browser import (
    download_file,
    locate_charts,
    locate_main,
    navigate_to,
    read_table,
    select_option,
    select_run,
    wait_until_rendered,
)
from support.commands import run_bench
from support.factories.stored_runs import copy_run
from support.paths import RECORDED_RUNS, REFERENCE_RUN, SINGLE_PROCESS_BENCH


def test_overview_ranks_by_geometric_mean_as_bench_show_does(page, visit_recorded):
    visit_recorded("/?run=reference")
    table = read_table(page, "workarounds")
    cells = pd.read_parquet(REFERENCE_RUN / "cells.parquet").query("status == 'verified'").groupby("backend")
    means = cells.speedup.agg(statistics.geometric_mean)[cells.size() == 4].sort_values(ascending=False)
    assert list(table.backend.str.removesuffix(" ≈"))[: len(means)] == list(means.index)
    assert list(table.speedup)[: len(means)] == [f"{format_number(mean)}×" for mean in means]
    assert table.verified[0] == "4 of 4"
    expect(locate_main(page).locator(".bench-lead")).to_contain_text(f"Over 4 benchmarks, {means.index[0]}")

    printed_rows = [line.split() for line in run_bench("show", REFERENCE_RUN).stdout.splitlines()]
    assert all(" ".join(row).split() in printed_rows for row in table.to_numpy())
    (encoded,) = json.loads(run_bench("show", REFERENCE_RUN, "--format=json").stdout)["overview"]
    downloaded = pd.read_csv(download_file(page, "overview.csv"))
    assert list(downloaded.speedup) == pytest.approx(
        list(pd.DataFrame(encoded["backends"]).speedup), nan_ok=True
    )
    assert list(downloaded.tied) == list(table.backend.str.endswith("≈"))


def test_precisions_have_separate_overviews_and_inference_has_its_adoption(page, visit_recorded):
    visit_recorded("/?run=modes&steps=5e6")
    for precision in ("fp32", "bf16"):
        expect(locate_main(page)).to_contain_text(f"Overview of inference on cpu in {precision}")
    page.get_by_role("link", name="xor inference on cpu in bf16, batch 64", exact=True).click()
    expect(locate_main(page)).to_contain_text("For 5,000,000 steps from a cold start, use jax-jit")
    expect(page.locator("code").first).to_contain_text(re.compile("adopt xor jax-jit --mode=infer.*=bf16"))
    expect(page.locator("code").last).to_contain_text("predict = load_predictor()")


def test_decide_shows_step_options_loop_and_parts_of_cold_start(page, visit_recorded):
    visit_recorded("/decide?run=widths")
    expect(locate_main(page)).to_contain_text(
        re.compile(r"gradients clipped to a norm of 0.5, a schedule of lr between \S+ and \S+ and 3 shapes")
    )
    expect(page.locator("code").first).to_contain_text("jax-jit --set=WIDTH=16")
    expect(page.locator("code").last).to_contain_text(
        re.compile(r"max_grad_norm=0.5\).*scheduler.step", re.DOTALL)
    )
    cell = load_run(RECORDED_RUNS / "widths")[0].cells_by_backend["jax-jit"]
    row = read_table(page, "overtakes after").set_index("backend").loc["jax-jit"]
    parts_s = [cell.toolchain_s, cell.compile_s, cell.toolchain_s + cell.compile_s]
    assert list(row[["toolchain", "compile", "cold start"]]) == list(map(format_duration, parts_s))
    assert row["test loss"] == format_loss(cell.test_loss)


def test_speed_shows_sweeps_and_shapes(page, visit_recorded):
    visit_recorded("/speed?run=batch-sizes")
    table = read_table(page, "batch size")
    results = load_run(RECORDED_RUNS / "batch-sizes")
    assert list(table["batch size"]) == ["8", "64", "8192"]
    assert list(table.speedup) == [f"{format_number(result.cells[0].speedup)}×" for result in results]
    select_run(page, "Run", "widths")
    assert list(read_table(page, "WIDTH").WIDTH) == ["16", "256"]
    expect(locate_charts(page).last).to_contain_text("WIDTH")
    assert read_table(page, "shape").to_numpy().tolist()[0] == ["50.0%", "[32, 4], [32]"]


def test_csv_has_the_columns_on_screen_and_is_of_the_current_choice(page, visit_recorded):
    visit_recorded("/decide?run=modes")
    table = read_table(page, "overtakes after")
    advice = pd.read_csv(download_file(page, "advice.csv"))
    assert list(advice.tied) == list(table.backend.str.endswith("≈")) and advice.tied.any()
    assert list(advice.toolchain_s + advice.compile_s) == pytest.approx(list(advice.start_s))

    page.get_by_label("Steps in your job").fill("777")  # the click below is what commits it
    page.get_by_role("button", name="advice.csv").scroll_into_view_if_needed()
    with page.expect_download() as started:
        page.get_by_role("button", name="advice.csv").click(force=True)
        expect(locate_main(page)).to_contain_text("For 777 steps")
        page.get_by_role("button", name="advice.csv").click()
    assert set(pd.read_csv(started.value.path()).steps) == {777}

    navigate_to(page, "Speed")
    select_option(page, "Precision", "bf16")
    with page.expect_download() as started:
        page.get_by_role("button", name="speed.csv").click()
    assert started.value.suggested_filename == "speed-modes-xor-inference-on-cpu-in-bf16-batch-64.csv"
    speed = pd.read_csv(started.value.path())
    assert speed[["run", "workload", "precision"]].drop_duplicates().to_numpy().tolist() == [
        ["modes", "xor", "bf16"]
    ]
    table = read_table(page, "warm start")
    columns = {"ms/step": "step_ms", "error": "update_error", "95% interval": "speedup_low"}
    for header in table.columns:
        assert {columns.get(header), header, f"{header.replace(' ', '_')}_s"} & set(speed.columns), header


def test_runs_are_listed_by_recorded_time_and_a_link_keeps_its_run(page, visit, tmp_path):
    for name in ("other-machine", "old-version"):
        shutil.copytree(RECORDED_RUNS / name, tmp_path / name)
    visit(tmp_path, "/decide?steps=300")
    expect(page).to_have_url(re.compile("run=old-version"))
    link = page.url
    newest = shutil.copytree(RECORDED_RUNS / "widths", tmp_path / "a-newer-run")
    with mark_in_progress(newest, print):
        page.goto(link)
        expect(locate_main(page)).to_contain_text(re.compile("For 300 steps.*xor on cpu", re.DOTALL))
        page.get_by_role("combobox", name="Run").click()
        expect(page.get_by_role("option")).to_have_text(
            [
                re.compile(
                    r"^2027-01-09 \S+ UTC · IN PROGRESS · tagger\[WIDTH=16\], .* 25 model 1, 2 threads"
                ),
                re.compile(
                    r"^2027-01-09 \S+ UTC · xor · AMD EPYC family 25 model 1, 2 threads · old-version"
                ),
                re.compile(r"^2027-01-07 21:45 UTC · xor · AMD EPYC, 2 threads · other-machine"),
            ]
        )
        page.keyboard.press("Escape")
        page.get_by_role("link", name="a-newer-run").click()
        expect(locate_main(page)).to_contain_text("This run is in progress")
    expect(locate_main(page)).to_contain_text("This run was interrupted")


def test_noisy_run_gives_cause_command_and_runs_with_an_answer(page, visit, tmp_path):
    shutil.copytree(RECORDED_RUNS / "old-version", tmp_path / "results" / "quiet")
    noisy_run = tmp_path / "results" / "noisy"
    copy_run(RECORDED_RUNS / "batch-sizes", noisy_run, cells=lambda cells: cells.assign(noisy=True))
    visit("results", cwd=tmp_path)
    expect(locate_main(page)).to_contain_text("No overall winner: the machine was busy.")
    expect(locate_main(page)).to_contain_text("Stop the other programs")
    expect(page.locator("code")).to_contain_text(
        "run xor --backend=jax-jit --backend=megengine-dump --device=cpu --batch-size=8 --batch-size=64 "
        "--batch-size=8192 --threads=2 --seed=0 --budget=0.0 --resume"
    )
    page.get_by_role("link", name="quiet").click()
    expect(locate_main(page)).to_contain_text("jax-jit has the fastest step")


def test_page_follows_a_small_run_whose_command_resumes_it(page, visit, environments_built, tmp_path):
    visit("my results", cwd=tmp_path)
    expect(page.locator("code")).to_have_text("bench run --all")
    options = ["xor", "-b", "torch-eager", "--device=cpu", "--seed=3", "--budget=0", "--quick"]
    subprocess.run([*SINGLE_PROCESS_BENCH, "run", *options, "--results", tmp_path / "my results"], check=True)
    expect(locate_main(page)).to_contain_text(re.compile("No overall winner: .*(enough processes|was busy)"))
    expect(page.locator("code")).to_contain_text("--resume")
    wait_until_rendered(page)
    _, *arguments = shlex.split(page.locator("code").inner_text())
    resumed = subprocess.run(
        [*SINGLE_PROCESS_BENCH, *arguments], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    assert "Resuming" in resumed.stdout
