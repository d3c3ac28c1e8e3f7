"""Where the tests' inputs are."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
REPOSITORY = TESTS.parent
CASES = TESTS / "cases"
FAULTS = TESTS / "faults"
PLANTED = TESTS / "planted"
SCRIPTS = TESTS / "scripts"
STORED = TESTS / "stored"
RECORDED_RUNS = TESTS / "recorded" / "runs"
EXAMPLES = REPOSITORY / "docs" / "examples"
(REFERENCE_RUN,) = (REPOSITORY / "results").glob("*-reference-cpu")
BENCH = str(Path(sys.executable).with_name("bench"))
SINGLE_PROCESS_BENCH = [sys.executable, "-P", str(SCRIPTS / "single_process_bench.py")]


def find_workload(name):
    """Return the file `name`.py, from anywhere under tests/cases or tests/faults."""
    (file,) = [*CASES.rglob(f"{name}.py"), *FAULTS.rglob(f"{name}.py")]
    return file


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
