"""Creation, reuse and pruning of cache entries, with empty files in place of packages."""

import os
import time

import pytest

from adapters.errors import Unavailable
from bench.config import Interpreter
from bench.environments import cache, installation, installer, overlays
from bench.environments.spec import EnvironmentSpec
from bench.registry import PREPARER
from support.commands import create_silent_progress

SPEC = EnvironmentSpec(PREPARER)


@pytest.fixture(autouse=True)
def temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "sync", lambda: None)


def populate_directory(directory):
    (directory / installer.INPUT_FILE).write_text("six")
    (directory / overlays.PINS_FILE).write_text("six==1.17.0\nlocal @ file:///local")


def raise_error(directory):
    raise OSError("disk full")


def create_entry(link, populate=populate_directory, unused_days=0):
    installation.ensure_cache_entry(
        PREPARER.name,
        link=link,
        marker_file=overlays.PINS_FILE,
        populate=populate,
        progress=create_silent_progress(),
    )
    if unused_days:
        os.utime(link, (0, time.time() - unused_days * cache.SECONDS_PER_DAY), follow_symlinks=False)
    return link


def test_failed_build_leaves_no_entry():
    with pytest.raises(OSError, match="disk full"):
        create_entry(installation.get_environment_path(SPEC), populate=raise_error)
    assert [path.name for path in installation.get_cache_directory().iterdir()] == ["torch.lock"]


def test_reuse_skips_build_and_resets_expiry():
    link = create_entry(overlays.get_overlay_path(SPEC, ("six",)), unused_days=40)
    create_entry(link, populate=raise_error)
    (entry,) = cache.list_entries()
    assert (entry.name, entry.contents, entry.stale_reason) == ("torch nocuda +", "a workload's six", "")


def test_prune_retains_pinned_environment():
    pinned_link = create_entry(installation.get_environment_path(SPEC), unused_days=40)
    create_entry(overlays.get_overlay_path(SPEC, ("six",)), unused_days=40)
    create_entry(installation.get_environment_path(EnvironmentSpec(PREPARER, "2.1")), unused_days=31)
    create_entry(pinned_link.with_name("torch-000000000000"))
    create_entry(pinned_link.with_name("torch-111111111111")).unlink()
    reasons = {entry.stale_reason for entry in cache.list_entries()}
    assert reasons == {"", "unused for 40 days", "unused for 31 days", "of another release", "half built"}
    assert cache.prune_environments(notify=print)
    assert [entry.paths[0] for entry in cache.list_entries()] == [pinned_link]


def test_cached_overlay_reports_versions():
    link = create_entry(overlays.get_overlay_path(SPEC, ("six",)))
    interpreters = {PREPARER.name: installation.Environment(installation.get_python_path(SPEC), spec=SPEC)}
    overlay = overlays.ensure_overlay(PREPARER, ("six",), interpreters, create_silent_progress())
    assert (overlay.directory, overlay.versions) == (link, {"six": "1.17.0", "local": "from a URL"})


def test_unmanaged_or_unavailable_interpreter_gets_no_overlay(tmp_path):
    progress = create_silent_progress()
    for interpreter in (Interpreter(tmp_path / "python"), Unavailable("not built")):
        assert overlays.ensure_overlay(PREPARER, ("six",), {PREPARER.name: interpreter}, progress) is None
