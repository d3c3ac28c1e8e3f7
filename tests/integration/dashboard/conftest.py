import contextlib
import re
import shutil

import pytest

from support.browser import launch_chromium, open_dashboard, serve_dashboard
from support.paths import RECORDED_RUNS, REFERENCE_RUN


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fail the test if the page sends a request to another server, or if a script raises."""
    page = browser.new_page(viewport={"width": 1440, "height": 1000})
    violations = []

    def block_request(route):
        violations.append(route.request.url)
        route.abort()

    page.route(re.compile(r"^http(?!://127\.0\.0\.1:\d\d)"), block_request)
    page.on("pageerror", violations.append)
    with contextlib.closing(page):
        yield page
        assert not violations
        assert not page.get_by_test_id("stException").count()


@pytest.fixture
def visit(page):
    """Serve a results directory, and open a path."""
    with contextlib.ExitStack() as stack:

        def open_path(directory, path="", **options):
            open_dashboard(page, stack.enter_context(serve_dashboard(directory, **options)), path)

        yield open_path


@pytest.fixture(scope="session")
def recorded_server(tmp_path_factory):
    directory = shutil.copytree(RECORDED_RUNS, tmp_path_factory.mktemp("recorded") / "results")
    shutil.copytree(REFERENCE_RUN, directory / "reference")
    with serve_dashboard(directory) as server:
        yield server


@pytest.fixture
def visit_recorded(page, recorded_server):
    """Open a path on a server of the recorded runs and the reference run."""
    return lambda path: open_dashboard(page, recorded_server, path)
