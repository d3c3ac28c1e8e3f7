"""The source tree stays navigable, and the manual's references resolve."""

import collections
import re

import pytest

from support.paths import REPOSITORY

MAX_MODULES_PER_DIRECTORY = 15
PACKAGES = ("adapters", "bench", "dashboard", "tests")
MANUAL_PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_no_directory_has_too_many_modules():
    modules = [file for package in PACKAGES for file in (REPOSITORY / package).rglob("[!_]*.py")]
    ((directory, module_count),) = collections.Counter(file.parent for file in modules).most_common(1)
    assert module_count <= MAX_MODULES_PER_DIRECTORY, directory


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_manual_links_and_paths_resolve(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
    for path in re.findall(rf"`((?:{'|'.join(PACKAGES)})/[a-z_/.]*)`", text):
        assert (REPOSITORY / path).exists(), path
