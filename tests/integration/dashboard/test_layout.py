"""Every page at two widths, in both themes. `SCREENSHOTS=DIRECTORY` keeps a picture of each."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bench.analysis.results import load_run
from dashboard.charts.styles import get_style
from support.browser import locate_charts, visit_each_page
from support.paths import REFERENCE_RUN

FIND_LAYOUT_FAULTS = """() => {
    const faults = [];
    for (const box of document.querySelectorAll('.bench-table, [data-testid=stMain]'))
        if (box.scrollWidth > box.clientWidth + 1) faults.push(`overflow: ${box.innerText.slice(0, 80)}`);
    for (const chart of document.querySelectorAll('svg.marks')) {
        const frame = chart.getBoundingClientRect();
        if (frame.right > innerWidth) faults.push('a chart is wider than the window');
        const labels = [...chart.querySelectorAll('text')]
            .filter(text => text.textContent.trim() && text.getAttribute('opacity') != '0')
            .map(text => [text.textContent, text.getBoundingClientRect()]);
        for (const [index, [name, box]] of labels.entries()) {
            const margins = [box.left - frame.left, frame.right - box.right];
            margins.push(box.top - frame.top, frame.bottom - box.bottom);
            if (Math.min(...margins) < -2) faults.push(`cut off: ${name}`);
            if (name.endsWith('…')) faults.push(`truncated: ${name}`);
            for (const [otherName, other] of labels.slice(0, index)) {
                const width = Math.min(box.right, other.right) - Math.max(box.left, other.left);
                const height = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
                if (width > 1 && height > 3) faults.push(`collision: ${name} and ${otherName}`);
            }
        }
    }
    return faults;
}"""


@pytest.mark.parametrize(
    ("width", "theme", "query"),
    [
        (1440, "light", "run=reference&workload=mnist"),
        (800, "dark", "run=reference&workload=vit&other=torch-eager"),
        (1440, "dark", "run=batch-sizes&batch_size=64&backend=jax-jit"),
        (800, "light", "run=widths"),
    ],
)
def test_nothing_collides_or_is_cut_off(page, visit_recorded, width, theme, query):
    page.set_viewport_size({"width": width, "height": 3600})
    page.emulate_media(color_scheme=theme)
    visit_recorded(f"/?{query}")
    faults = {}
    for title in visit_each_page(page):
        faults[title] = page.evaluate(FIND_LAYOUT_FAULTS)
        if directory := os.environ.get("SCREENSHOTS"):
            height = page.get_by_test_id("stMainBlockContainer").bounding_box()["height"]
            clip = {"x": 0, "y": 0, "width": width, "height": height}
            page.screenshot(path=Path(directory, f"{title}-{width}-{theme}.png"), clip=clip)
    assert not any(faults.values()), faults


def test_every_backend_is_labeled_and_keeps_its_color(page, visit_recorded):
    result = load_run(REFERENCE_RUN)[0]
    backends = [cell.backend for cell in result.cells if cell.is_verified]
    visit_recorded("/speed?run=reference")
    expect(locate_charts(page)).to_have_count(4)
    for chart in locate_charts(page).all():
        assert set(backends) <= set(chart.locator("text").all_text_contents())
        fills = set(
            chart.locator("path").evaluate_all("paths => paths.map(path => path.getAttribute('fill'))")
        )
        assert {get_style(backend).color for backend in backends} <= fills
    visit_recorded(f"/history?run=reference&backend={backends[0]}")
    expect(
        locate_charts(page).first.locator(f"path[fill='{get_style(backends[0]).color}']").first
    ).to_be_visible()
