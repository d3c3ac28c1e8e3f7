"""`bench dashboard` in headless Chromium."""

import contextlib
import re
import select
import shutil
import socket
import subprocess
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import psutil
from playwright.sync_api import expect, sync_playwright

from support.paths import BENCH

OFFLINE_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PAGES = ["Overview", "Decide", "Speed", "Correctness", "Inspect", "History"]
# A page has been rendered completely once it has this text.
FINAL_TEXTS = {
    "Overview": "Workload × backend",
    "Decide": "Measured on",
    "Speed": "Figures",
    "Correctness": "Of the whole run",
    "Inspect": "workload hash",
    "History": "Machines side by side",
}
STARTUP_TIMEOUT_S = 60

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def launch_chromium():
    executable = shutil.which("chromium")
    assert executable, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@contextlib.contextmanager
def serve_dashboard(results, bench=BENCH, prefix=(), **options):
    """Yield the server's process, with its `url` and the `token` that it printed."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*prefix, bench, "dashboard", "--port", str(port), "--results", str(results)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            assert select.select([server.stdout], [], [], STARTUP_TIMEOUT_S)[0]
            printed_url = server.stdout.readline().removeprefix("Dashboard: ").strip()
            server.url = f"http://127.0.0.1:{port}"
            assert printed_url.startswith(f"{server.url}/?token=")
            (server.token,) = parse_qs(urlsplit(printed_url).query)["token"]
            yield server
        finally:
            server.kill()


def open_dashboard(page, server, path="", **options):
    separator = "&" if "?" in path else "?"
    return page.goto(f"{server.url}{path}{separator}token={server.token}", **options)


def locate_main(page):
    return page.get_by_test_id("stMain")


def locate_charts(page):
    return locate_main(page).locator("svg.marks")


def wait_until_rendered(page):
    expect(page.get_by_test_id("stPageLink").first).to_be_visible()
    expect(page.locator("[data-stale=true]")).to_have_count(0)
    expect(page.locator("[data-testid=stVegaLiteChart]:not(:has(svg.marks))")).to_have_count(0)


def read_table(page, header):
    """Return the text of the first table that has the column `header`."""
    table = page.locator("table").filter(has=page.get_by_role("columnheader", name=header, exact=True)).first
    headers, *rows = table.evaluate(
        "table => [...table.rows].map(row => [...row.cells].map(cell => cell.innerText))"
    )
    return pd.DataFrame(rows, columns=headers)


def select_run(page, label, name):
    select_option(page, label, name, is_exact=False)


def select_option(page, label, option, is_exact=True):
    box = page.get_by_role("combobox", name=re.compile(rf"(^|\. ){label}"))
    box.click()  # scrolls to the box first, since a later scroll would close the list
    box.fill(option)
    page.get_by_role("option", name=option, exact=is_exact).click()


def navigate_to(page, title):
    page.get_by_test_id("stPageLink").get_by_text(title).click()


def visit_each_page(page):
    for title in PAGES:
        navigate_to(page, title)
        expect(page).to_have_title(title)
        expect(locate_main(page)).to_contain_text(FINAL_TEXTS[title])
        wait_until_rendered(page)
        yield title


def read_page_texts(results, query="", **options):
    with serve_dashboard(results, **options) as server, launch_chromium() as browser:
        page = browser.new_page()
        open_dashboard(page, server, query)
        return {title: locate_main(page).inner_text() for title in visit_each_page(page)}


def download_file(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).first.click()
    return download.value.path()
