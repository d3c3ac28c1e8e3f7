"""The dashboard's URLs, its handling of untrusted runs, its server, and the report, in headless Chromium."""

import contextlib
import json
import os
import re
import shutil
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

from bench.analysis.overview import build_overviews
from bench.analysis.recommendations import Start, recommend_backend
from bench.analysis.results import load_run
from bench.reporting.cell_text import format_machine, format_speedup
from bench.reporting.formatting import format_accuracy
from bench.reporting.overview import build_overview_table
from bench.reporting.recommendations import format_recommendation
from support.browser import (
    FINAL_TEXTS,
    download_file,
    locate_charts,
    locate_main,
    navigate_to,
    open_dashboard,
    read_table,
    select_option,
    select_run,
    serve_dashboard,
    visit_each_page,
)
from support.commands import run_bench
from support.factories.stored_runs import copy_run
from support.paths import REFERENCE_RUN, STORED

RESULTS = {result.key.workload: result for result in load_run(REFERENCE_RUN)}
MARKUP = '<img src=x onerror="document.title=1">**b** [c](http://127.0.0.1:9/d) $e$ :smile:'
PERMISSIVE_CONFIG = """
global.developmentMode = true
browser.gatherUsageStats = true
[server]
enableCORS = false
enableXsrfProtection = false
corsAllowedOrigins = ["http://127.0.0.1:9"]
allowedHosts = ["*"]
baseUrlPath = "elsewhere"
sslCertFile = "absent.pem"
"""
WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def format_expected(workload, steps=100_000, start=Start.COLD):
    return format_recommendation(recommend_backend(RESULTS[workload], steps, start))


def test_pages_follow_filters_on_reference_run(page, visit, tmp_path):
    shutil.copytree(REFERENCE_RUN, tmp_path / REFERENCE_RUN.name)
    visit(tmp_path, "/decide")
    expect(locate_main(page)).to_contain_text(format_expected("xor"))
    expect(locate_main(page)).to_contain_text(f"Measured on {format_machine(RESULTS['xor'].machine)}, with")
    select_option(page, "Workload", "vit")
    page.get_by_label("Steps in your job").fill("300")
    page.keyboard.press("Enter")
    expect(locate_main(page)).to_contain_text(format_expected("vit", 300))
    expect(locate_charts(page)).to_contain_text("your job: 300 steps")
    totals = pd.read_csv(download_file(page, "advice.csv")).set_index("backend").total_s
    options = recommend_backend(RESULTS["vit"], 300, Start.COLD).options
    assert totals.to_dict() == pytest.approx({option.backend: option.total_s for option in options})

    fastest = RESULTS["vit"].cells[0]
    chart_counts = {"Overview": 0, "Decide": 1, "Speed": 4, "Correctness": 3, "Inspect": 0, "History": 2}
    for title in visit_each_page(page):
        expect(locate_main(page)).to_contain_text("vit on cpu, batch 32")
        expect(locate_charts(page)).to_have_count(chart_counts[title])
        if title == "Speed":
            expect(locate_charts(page).first).to_contain_text(format_speedup(fastest))
        if title == "Correctness":
            expect(locate_charts(page).last).to_contain_text("float64 reference")
            expect(locate_main(page)).to_contain_text(format_accuracy(fastest.accuracy))
    assert page.url.endswith(f"/history?run={REFERENCE_RUN.name}&workload=vit&steps=300")
    page.goto(page.url.replace("history", "decide") + "&start=warm")
    expect(locate_main(page)).to_contain_text(format_expected("vit", 300, Start.WARM))
    assert not page.get_by_role("dialog").count()


def test_unknown_url_value_is_an_error(page, tmp_path):
    shutil.copytree(REFERENCE_RUN, tmp_path / REFERENCE_RUN.name)
    with serve_dashboard(tmp_path) as server:
        for path in ("/?run=absent", "/speed?device=cuda", "/inspect?backend=absent", "/decide?workload=gpt"):
            open_dashboard(page, server, path)
            expect(locate_main(page)).to_contain_text(f"there is no {urlsplit(path).query} here")
            assert "xor on cpu" not in locate_main(page).inner_text()
        select_option(page, "Workload", "xor")
        expect(locate_main(page)).to_contain_text(format_expected("xor"))

        open_dashboard(page, server, "/decide?workload=vit&batch_size=32&steps=many&worklod=xor")
        expect(locate_main(page)).to_contain_text("Unknown URL parameters are ignored: worklod.")
        expect(locate_main(page)).to_contain_text("steps must be an integer")
        page.get_by_label("Steps in your job").fill("5e6")
        page.keyboard.press("Enter")
        expect(locate_main(page)).to_contain_text(format_expected("vit", 5_000_000))
        select_option(page, "Workload", "xor")
        expect(locate_main(page)).to_contain_text(format_expected("xor", 5_000_000))
        assert "batch_size" not in page.url


def test_filter_without_selected_value_is_reset_with_notice(page, visit_recorded):
    visit_recorded("/speed?run=reference&workload=vit")
    select_run(page, "Run", "widths")
    expect(locate_main(page)).to_contain_text("This selection has no workload=vit, so that was reset.")
    assert "workload=vit" not in page.url


def test_inspect_shows_files_of_two_cells(page, visit, xor_run):
    visit(xor_run.directory.parent, "/inspect?backend=iree-torch")
    select_option(page, "Graphs, profile", "graphs/torch.mlir")
    expect(locate_main(page).locator("code")).to_contain_text("func.func @main")
    select_option(page, "Graphs, profile", "step.vmfb")
    expect(locate_main(page)).to_contain_text("This file is not text.")
    program = xor_run.directory / "cells" / "xor-cpu" / "iree-torch" / "step.vmfb"
    assert download_file(page, "Download (").read_bytes() == program.read_bytes()
    select_option(page, "Beside it", "xla-loop")
    expect(locate_main(page)).to_contain_text(
        re.compile(r"iree-torch steps [\d.]+ times as fast as xla-loop")
    )
    expect(locate_main(page).get_by_role("row", name="versions")).to_contain_text(
        re.compile("iree-base-runtime.*torch-xla")
    )
    expect(locate_main(page).locator("code")).to_contain_text("def forward")


def test_history_separates_machines_and_lists_changes(page, visit, tmp_path):
    def store_run(day, **columns):
        name = f"202701{day:02}-000000-0000"
        columns = {"run_id": name, "cpu_id": "AuthenticAMD family 23 model 49; avx2"} | columns
        return copy_run(REFERENCE_RUN, tmp_path / name, cells=lambda cells: cells.assign(**columns))

    store_run(1, cpu_id="AuthenticAMD family 25 model 1; avx2", step_ms=777.0, speedup=1.0)
    store_run(2, versions=json.dumps({"torch": "1"}))
    newest = load_run(store_run(3, versions=json.dumps({"torch": "2"})))[0]
    visit(tmp_path, "/history")
    expect(locate_main(page)).to_contain_text(f"2 runs on {format_machine(newest.machine)}")
    expect(locate_main(page).get_by_role("row", name="20270103")).to_contain_text("torch 1 → 2")
    assert 777 not in set(pd.read_csv(download_file(page, "history.csv")).step_ms)
    expect(locate_main(page).get_by_role("row", name="jax-jit").get_by_role("cell").last).to_contain_text(
        re.compile(r"777\sms")
    )


def store_markup_run(directory):
    """Store a run in which every text is markup, and whose fastest cell is a mismatch."""

    def rename_workload(table):
        return table[table.workload == "xor"].assign(workload=f"={MARKUP}")

    def edit_cells(table):
        table = rename_workload(table).assign(
            workarounds=MARKUP, os=MARKUP, versions=json.dumps({MARKUP: MARKUP})
        )
        table.loc[table.backend == "jax-jit", ["status", "reason", "speedup"]] = "mismatch", MARKUP, 999.0
        return table

    def edit_checks(table):
        return rename_workload(table).assign(tensor=MARKUP)

    return copy_run(
        REFERENCE_RUN,
        directory,
        cells=edit_cells,
        checks=edit_checks,
        samples=rename_workload,
        curves=rename_workload,
    )


def test_pages_escape_markup_and_do_not_rank_mismatch(page, visit, tmp_path):
    store_markup_run(tmp_path / "run")
    visit(tmp_path)
    expect(locate_main(page).get_by_role("row", name="jax-jit").last).to_have_text(
        re.compile(r"jax-jit\s+✗\smismatch")
    )
    assert set(pd.read_csv(download_file(page, "cells.csv")).workload) == {f"'={MARKUP}"}
    for title in visit_each_page(page):
        expect(locate_main(page)).to_contain_text(MARKUP)
        assert not page.locator("img, a[href*='127.0.0.1:9/'], .katex").count()
        assert page.title() != "1"
        if title == "Speed":
            expect(locate_charts(page).first).not_to_contain_text("jax-jit")


def test_paths_outside_run_are_rejected(page, visit, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "log.txt").write_text("a secret")
    directories = {
        "torch-eager": "../../outside",
        "jax-jit": str(outside),
        "xla-loop": "link",
        "xla-lazy": "regular",
    }
    run = copy_run(
        REFERENCE_RUN,
        tmp_path / "results" / "run",
        cells=lambda cells: cells.assign(folder=cells.backend.map(directories).fillna("")),
    )
    (run / "link").symlink_to(outside)
    (run / "regular").mkdir()
    (run / "regular" / "log.txt").symlink_to(outside / "log.txt")
    (run / "regular" / "graphs").symlink_to(outside)
    (run / "samples.parquet").unlink()
    (run / "samples.parquet").symlink_to(REFERENCE_RUN / "samples.parquet")
    visit(run.parent, "/inspect?backend=xla-lazy&run=../outside")
    expect(locate_main(page)).to_contain_text("there is no run=../outside here")
    select_run(page, "Run", "run")
    expect(locate_main(page)).to_contain_text("This run has no log, graph or program of xla-lazy.")
    for backend in ("torch-eager", "jax-jit", "xla-loop"):
        select_option(page, "Backend", backend)
        expect(locate_main(page)).to_contain_text(f"{directories[backend]} lies outside it")
        assert "a secret" not in page.content()
    navigate_to(page, "Speed")
    expect(locate_main(page)).to_contain_text("samples.parquet lies outside it")


def test_damaged_runs_are_skipped_and_first_format_is_shown(page, visit, damaged_runs):
    visit(damaged_runs)
    expect(page.get_by_text("Skipped: the run x-")).to_have_count(6)
    for _ in visit_each_page(page):
        expect(locate_main(page)).to_contain_text("xor on cpu")
    expect(locate_main(page)).to_contain_text("Left out, as they cannot be read: x-cut, x-foreign")


def send_request(server, path, headers):
    with contextlib.closing(HTTPConnection(urlsplit(server.url).netloc, timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse()


def test_server_requires_token_and_ignores_permissive_user_configuration(page, tmp_path):
    """The `page` fixture fails the test if usage statistics are sent."""
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit" / "config.toml").write_text(PERMISSIVE_CONFIG)
    environ = os.environ | {"STREAMLIT_SERVER_ADDRESS": "0.0.0.0", "STREAMLIT_SERVER_ENABLE_CORS": "false"}
    with serve_dashboard(STORED, env=environ, cwd=tmp_path) as server:
        assert [c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]
        assert server.token not in str([server.cmdline(), server.environ()])
        assert page.goto(server.url).status == 403
        open_dashboard(page, server, "/speed")
        page.reload()
        expect(locate_main(page)).to_contain_text(FINAL_TEXTS["Speed"])
        assert page.url.startswith(f"{server.url}/speed?run=") and "token" not in page.url
        with page.expect_download() as started:
            page.get_by_role("button", name=".csv").first.click()

        download_path = urlsplit(started.value.url).path
        cookie = {"Cookie": "; ".join(f"{c['name']}={c['value']}" for c in page.context.cookies())}
        wrong_cookie = {"Cookie": cookie["Cookie"].replace(server.token, "é")}
        other_origin, other_host = {"Origin": "http://127.0.0.1:9"}, {"Host": "example.invalid"}
        for path, headers, expected_status in [
            (download_path, {}, 200),
            ("/_stcore/health", {}, 200),
            ("/_stcore/stream", WEBSOCKET_HEADERS, 101),
        ]:
            response = send_request(server, path, headers | cookie)
            assert response.status == expected_status
            assert response.getheader("Access-Control-Allow-Origin") is None
            for credentials in ({}, wrong_cookie, cookie | other_origin, cookie | other_host):
                assert send_request(server, f"{path}?token=wrong", headers | credentials).status == 403


def test_report_is_self_contained(page, tmp_path):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    for run in (REFERENCE_RUN, store_markup_run(tmp_path / "run")):
        result = run_bench("report", run, "--steps", 5000, "-o", tmp_path / "report.html")
        assert result.returncode == 0, result.stderr
        page.goto(url := (tmp_path / "report.html").as_uri())
        assert not page.locator("script, img, a").count()
        text = page.locator("body").inner_text()
        assert all(
            expected in text for expected in ("Method", "float64", format_machine(RESULTS["xor"].machine))
        )
        if run == REFERENCE_RUN:
            assert all(format_expected(workload, 5000) in text for workload in RESULTS)
            assert read_table(page, "workarounds").equals(
                build_overview_table(*build_overviews(RESULTS.values()))
            )
            expect(page.locator("svg")).to_have_count(6 * len(RESULTS))
    assert MARKUP in text
    assert set(requested_urls) == {url}


def test_report_does_not_overwrite_other_file(tmp_path):
    (tmp_path / "notes.html").write_text("notes")
    assert "was left as it is" in run_bench("report", REFERENCE_RUN, "-o", tmp_path / "notes.html").stderr
    assert (tmp_path / "notes.html").read_text() == "notes"
