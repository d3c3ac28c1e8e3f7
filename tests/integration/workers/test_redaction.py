"""No file of a run names this machine, its user or its directories, and its tables hold no weights."""

import numpy as np
import pandas as pd

from bench.analysis.results import load_run
from support.backends import create_planted_backend
from support.factories.stored_runs import copy_run
from support.redaction import find_local_names

TEACHER_WEIGHTS = 0.7109375 + np.arange(8, dtype=np.float32).reshape(4, 2)


def test_logs_graphs_and_programs_of_every_backend_are_redacted(xor_run):
    assert not find_local_names(xor_run.directory)


def test_user_model_failure_and_profiles_are_redacted(run_benchmark, tmp_path):
    (tmp_path / "workload.py").write_text(
        "import torch\nprint('reading', __file__, end='')\n"
        f"TEACHER = torch.tensor({TEACHER_WEIGHTS.tolist()})\n"
        "class Student(torch.nn.Linear):\n"
        "    def forward(self, x): return super().forward(x) - x @ TEACHER\n"
        "def model(): return Student(4, 2)\n"
        "def data(): return torch.randn(64, 4), torch.randint(2, (64,))\n"
    )
    failing_backend = create_planted_backend("megengine-eager", "faults:LacksAFile")
    cells = run_benchmark(tmp_path / "workload.py", "torch-export", "jax-jit", failing_backend, profile=True)
    assert cells.reason[failing_backend.name].endswith("No such file or directory: '.../absent'")
    log_file = run_benchmark.directory / cells.folder["torch-eager"] / "log.txt"
    assert "reading .../workload.py" in log_file.read_text()
    assert len(list(run_benchmark.directory.rglob("trace.json*"))) == 3
    assert not find_local_names(run_benchmark.directory)

    program = run_benchmark.directory / cells.folder["torch-export"] / "step.pt2"
    assert TEACHER_WEIGHTS.tobytes() in program.read_bytes()
    shared_run = copy_run(run_benchmark.directory, tmp_path / "shared")
    assert load_run(shared_run)[0].cells_by_backend.keys() == set(cells.index)
    for table in shared_run.iterdir():
        assert str(TEACHER_WEIGHTS[0, 0]) not in pd.read_parquet(table).to_csv()
