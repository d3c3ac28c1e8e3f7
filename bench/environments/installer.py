"""Resolves and installs packages with uv."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from adapters.errors import Unavailable, truncate_text
from bench.progress import Progress
from bench.registry import FRAMEWORKS

INPUT_FILE = "wanted.txt"  # the requirements before resolution; existing caches have this name
# uv's next activity, by the first word of a line that it prints.
ACTIVITIES = {
    "Downloading": "downloading packages",
    "Prepared": "unpacking",
    "Installed": "compiling bytecode",
}
MAX_ERROR_LENGTH = 500
BUILD_SUFFIX = re.compile(r"-(cpu|gpu)$")

Pins = dict[str, str]  # the lines of a requirements file, by package name


def read_requirements(file: Path) -> Pins:
    """Skip comments and options."""
    lines = (line.partition(" #")[0].strip() for line in file.read_text(encoding="utf-8").splitlines())
    return {get_package_name(line): line for line in lines if line[:1].isalnum()}


def get_package_name(requirement: str) -> str:
    """Return the distribution's name, except that a framework's `NAME-cpu` or `NAME-gpu` build is `NAME`."""
    name = get_distribution_name(requirement)
    base_name = BUILD_SUFFIX.sub("", name)
    return base_name if any(base_name in framework.packages for framework in FRAMEWORKS.values()) else name


def get_distribution_name(requirement: str) -> str:
    """Return the name in its normalized form, as uv writes it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def write_requirements(file: Path, lines: Iterable[str]) -> Path:
    file.write_text("\n".join(lines), encoding="utf-8")
    return file


def find_uv() -> str:
    from uv import find_uv_bin  # imported late: an offline server that uses --python has no uv

    return find_uv_bin()


@dataclass(frozen=True)
class Installer:
    python: Path
    directory: Path  # uv runs there, so it reads the user's settings but not those of the current project
    is_for_cpu: bool
    progress: Progress

    def resolve_pins(self, requirements: Iterable[str], preferred: Mapping[str, str], *options: str) -> Pins:
        # uv retains the versions that its output file already has, wherever they fit.
        output_file = write_requirements(self.directory / "resolved.txt", preferred.values())
        input_file = write_requirements(self.directory / INPUT_FILE, requirements)
        file_arguments = [input_file.name, "--output-file", output_file.name]
        self._run_with_fallback("compile", *file_arguments, "--no-annotate", "--no-header", *options)
        return read_requirements(output_file)

    def install_pins(self, file: Path, *options: str) -> None:
        self._run_with_fallback(
            "install", "--no-deps", "--compile-bytecode", "--requirements", file, *options
        )

    def _run_with_fallback(self, *arguments: str | Path) -> None:
        """Take CPU-only builds from the user's indexes if those have them, and else from PyTorch's."""
        try:
            self._run_pip(*arguments)
        except Unavailable:
            if not self.is_for_cpu:
                raise
            self._run_pip(*arguments, "--torch-backend=cpu")

    def _run_pip(self, *arguments: str | Path) -> None:
        with subprocess.Popen(
            [find_uv(), "pip", *arguments, "--python", self.python, "--color", "never"],
            cwd=self.directory,
            # That variable would install another build of torch under the name of the pinned one.
            env={name: value for name, value in os.environ.items() if name != "UV_TORCH_BACKEND"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process:
            assert process.stderr
            try:
                lines = self._report_activities(process.stderr)
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise Unavailable(f"uv: {_extract_error(lines)}")

    def _report_activities(self, output: Iterable[str]) -> list[str]:
        """Show each activity that `output` announces, and return the stripped lines."""
        lines = []
        current_activity = ""
        for line in output:
            lines.append(line.strip())
            activity = ACTIVITIES.get(line.partition(" ")[0])
            if activity and activity != current_activity:
                self.progress.start_activity(activity)
                current_activity = activity
        return lines


def _extract_error(lines: list[str]) -> str:
    """Join the lines from the first error on, or else the last three."""
    start = next((index for index, line in enumerate(lines) if line.startswith(("error", "×"))), -3)
    return truncate_text(" ".join(filter(None, lines[start:])), MAX_ERROR_LENGTH)
