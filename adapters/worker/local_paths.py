"""Finds where each local path in a text starts and ends.

A directory's name may contain spaces and punctuation, be wrapped over lines, or be truncated. So the text is
matched against the directories that exist, and is split at delimiters only where it leaves those.
"""

import contextlib
import itertools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/")
# These are the same on every machine, so they need no redaction.
SYSTEM_DIRECTORIES = {"bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "usr"}
MAX_NAME_LENGTH = 512  # characters, with the padding of a line break
PADDING = r"[\s│]"  # what wrapping adds: rich prints a border around a traceback
WRAPPED = re.compile(r"[ │]*\n[ │]*")
LINE_BREAK = f"(?:{WRAPPED.pattern})?"
SEPARATOR = re.compile(f"{LINE_BREAK}/")
ESCAPE = r"\\u[0-9a-f]{4}|\\x[0-9a-f]{2}"
FINAL_NAME = re.compile(rf"""(?:[^\s/"'`:,;()<>\[\]\\]|{ESCAPE})*""")
DIRECTORY_NAME = re.compile(rf"""(?:[^\s/"'`\\]|{ESCAPE})*(?=/)""")
QUOTED_DIRECTORY_NAME = re.compile(rf"""(?:[^\n/"'\\]|{ESCAPE})*(?=/[^\n"']*["'])""")
# What a path follows: a delimiter, an escaped newline or tab, a compiler's option or a colour code.
BOUNDARY = re.compile(r"(?<![\w.)])|(?<=\\[nt])|(?<=-[IL])|(?<=\dm)")


@dataclass(frozen=True)
class PathMatch:
    start: int
    end: int
    path: Path  # absolute, and without line breaks
    is_directory: bool  # it ends in a directory's name, or in a prefix of one


class NameMatch(NamedTuple):
    name: str
    end: int
    is_directory: bool


class PathFinder:
    """For one text, since it caches directory listings. `known_directories` need not exist or be readable."""

    def __init__(self, text: str, known_directories: Sequence[Path]) -> None:
        self.text = text
        self.known_directories = known_directories
        self.known_prefixes = tuple(f"{path}/" for path in known_directories)
        self.listings: dict[Path, dict[str, str]] = {}

    def find_paths(self) -> Iterator[PathMatch]:
        top_names = "|".join(LINE_BREAK.join(map(re.escape, name)) for name in self._list_children(ROOT))
        bases = {"/": ROOT, "~/": Path(os.environ.get("HOME", "/")).absolute(), "../": Path.cwd().parent}
        end = 0
        for anchor in re.finditer(rf"(?<![\w./])(~|\.\.)/|/(?={LINE_BREAK}(?:{top_names})\b)", self.text):
            if anchor.start() < end:
                continue
            match = self._match_path(anchor.start(), anchor.end(), bases[anchor[0]])
            if anchor[1] or self._is_local(match):
                end = match.end
                yield match

    def _is_local(self, match: PathMatch) -> bool:
        if f"{match.path}/".startswith(self.known_prefixes):
            return True
        _, top_name, *names = match.path.parts
        is_shared_memory = Path("/dev/shm") in match.path.parents  # users store data there
        is_system = top_name in SYSTEM_DIRECTORIES and not is_shared_memory
        if not names or is_system or top_name not in self._list_children(ROOT):
            return False
        # Without a boundary it may be an operator's scope, as in `jit(step)/var/add`.
        is_delimited = BOUNDARY.match(self.text, match.start) is not None
        return is_delimited or names[0] in self._list_children(ROOT / top_name)

    def _match_path(self, start: int, index: int, path: Path) -> PathMatch:
        is_quoted = self.text[start - 1 : start] in ("'", '"')
        while True:
            name, index, is_directory = self._match_name(index, path, is_quoted)
            path /= name
            separator = SEPARATOR.match(self.text, index)
            # A slash on the next line starts another path, unless a subdirectory of this one follows it.
            if not separator or (
                separator[0] != "/"
                and not self._match_name(separator.end(), path, is_quoted=False).is_directory
            ):
                return PathMatch(start, index, path, is_directory)
            index = separator.end()

    def _match_name(self, index: int, parent: Path, is_quoted: bool) -> NameMatch:
        """Return the name of the child of `parent` that starts at `index`."""
        token = DIRECTORY_NAME.match(self.text, index)
        if token and (token[0] in (os.curdir, os.pardir) or token[0] in self._list_children(parent)):
            return NameMatch(token[0], token.end(), is_directory=True)
        if is_quoted:
            token = QUOTED_DIRECTORY_NAME.match(self.text, index)
        token = token or FINAL_NAME.match(self.text, index)
        assert token  # `FINAL_NAME` matches the empty string
        if not token[0] and not WRAPPED.match(self.text, index):
            return NameMatch("", index, is_directory=True)
        name, end = self._match_child_prefix(index, parent)
        covers_token = end >= index + len(token[0].rstrip(".…"))
        if name and covers_token and not os.path.isfile(parent / token[0]):  # noqa: PTH113  # it never raises
            # A slash after the name means that the path continues, whatever part of the name matched.
            if remainder := DIRECTORY_NAME.match(self.text, end):
                return NameMatch(name, remainder.end(), is_directory=True)
            splits_word = self.text[end : end + 1].isalnum()
            return NameMatch(name, token.end() if splits_word else end, is_directory=True)
        return NameMatch(token[0], token.end(), is_directory=not token[0])

    def _match_child_prefix(self, index: int, parent: Path) -> tuple[str, int]:
        """Return the child that shares the longest prefix with the text at `index`, and that prefix's end."""
        window = _remove_padding(self.text[index : index + MAX_NAME_LENGTH])
        candidates = [
            (_count_common_prefix(key, window), -len(key), name)
            for name, key in self._list_children(parent).items()
            if key[:1] == window[:1]
        ]
        length, _, name = max(candidates, default=(0, 0, ""))
        prefix = re.compile(f"(?:{PADDING}*.){{{length}}}").match(self.text, index)
        assert prefix
        return name, prefix.end()

    def _list_children(self, parent: Path) -> dict[str, str]:
        """Return the names of the subdirectories, each mapped to itself without padding."""
        if parent not in self.listings:
            normalized = Path(os.path.normpath(parent))
            depth = len(normalized.parts)
            names = {path.parts[depth] for path in self.known_directories if normalized in path.parents}
            with contextlib.suppress(OSError, ValueError), os.scandir(parent) as entries:
                names.update(entry.name for entry in entries if entry.is_symlink() or entry.is_dir())
            self.listings[parent] = {name: _remove_padding(name) for name in names}
        return self.listings[parent]


def _count_common_prefix(first: str, second: str) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def _remove_padding(text: str) -> str:
    return re.sub(PADDING, "", text)
