"""`bench adopt` reports a directory whose `train.py` does not run."""

import re

from support.commands import run_bench
from support.paths import write_files

LINEAR_MODEL = "import torch\ndef model(): return torch.nn.Linear(4, 2)\n"


def test_missing_workload_file_is_reported(environments_built, tmp_path):
    data_source = (
        "def data(): return torch.ones(64, 4) * float(open('../scale').read()), torch.zeros(64).long()\n"
    )
    write_files(tmp_path, {"project/custom.py": LINEAR_MODEL + data_source, "scale": "1"})
    result = run_bench(
        "adopt", "custom.py", "torch-eager", "-o", "out", "--device", "cpu", cwd=tmp_path / "project"
    )
    assert result.returncode == 1
    assert re.search(r"does not work yet: .*No such file or directory: '../scale'", result.stdout)
