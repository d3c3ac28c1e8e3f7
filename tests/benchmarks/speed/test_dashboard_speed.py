"""With 1,000 runs stored, the first page renders in 2 s and a filter answers in 0.5 s. About 2 minutes."""

import re
import shutil
import statistics
import time
from datetime import datetime, timedelta

import pandas as pd

from support.browser import launch_chromium, navigate_to, open_dashboard, serve_dashboard
from support.paths import REFERENCE_RUN

CHARTS = {"Decide": 1, "Speed": 4, "Correctness": 3, "Inspect": 0, "History": 2}
# From inside the page, until it names the workload, and every chart has been drawn anew.
WAIT = """async ([workload, count]) => {
    const main = () => document.querySelector('[data-testid=stMain]');
    for (let tries = 0; tries < 600; tries++) {
        await new Promise(resolve => setTimeout(resolve, 15));
        if (!main()?.textContent.includes(`${workload} on cpu`)) continue;
        const drawn = [...main().querySelectorAll('svg.marks')].map(svg => svg.innerHTML);
        if (drawn.length < count || drawn.some(svg => window.before?.includes(svg))) continue;
        await new Promise(requestAnimationFrame);
        return (performance.now() - (window.clicked ?? 0)) / 1000;
    }
    throw new Error(`${workload} was not drawn`);
}"""
ON_CLICK = """addEventListener('pointerdown', () => {
    window.clicked = performance.now();
    window.before = [...document.querySelectorAll('svg.marks')].map(svg => svg.innerHTML);
}, true)"""


def test_thousand_runs_render_within_limits(tmp_path):
    cells = pd.read_parquet(REFERENCE_RUN / "cells.parquet").assign(cpu_id="one processor")
    for hours in range(1000):
        name = f"{datetime(2026, 1, 1) + timedelta(hours=8 * hours):%Y%m%d-%H%M%S}-0000"
        directory = shutil.copytree(REFERENCE_RUN, tmp_path / name)
        cells.assign(run_id=name, step_ms=cells.step_ms * (1 + hours % 7 / 100)).to_parquet(
            directory / "cells.parquet"
        )
    first_page_seconds, medians = [], {}
    for _ in range(5):
        with launch_chromium() as browser:
            page = browser.new_page(viewport={"width": 1500, "height": 1000})
            with serve_dashboard(
                tmp_path
            ) as server:  # a server that has only just started, and an empty cache
                open_dashboard(page, server, wait_until="commit")
                first_page_seconds.append(page.evaluate(WAIT, ["xor", 0]))
    print(
        f"\nfirst page: median {statistics.median(first_page_seconds):.2f} s,",
        f"of {[round(seconds, 2) for seconds in first_page_seconds]}",
    )
    with launch_chromium() as browser, serve_dashboard(tmp_path) as server:
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        open_dashboard(page, server)
        page.evaluate(ON_CLICK)
        for title in CHARTS:
            navigate_to(page, title)
            time.sleep(3)
            seconds = []
            for workload in ["mnist", "vit", "xor"] * 3:
                page.get_by_role("combobox", name=re.compile(r"Workload$")).click()
                time.sleep(0.5)
                page.get_by_role("option", name=workload, exact=True).click()
                seconds.append(page.evaluate(WAIT, [workload, CHARTS[title]]))
            medians[title] = statistics.median(seconds)
            print(f"filter on {title}: median {medians[title]:.2f} s, at most {max(seconds):.2f}")
    assert statistics.median(first_page_seconds) <= 2
    assert max(medians.values()) <= 0.5
