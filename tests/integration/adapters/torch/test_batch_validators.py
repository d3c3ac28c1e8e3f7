"""A batch that a program would compute wrongly is recognized on the host."""

import json
import subprocess

from support.backends import get_environment_pythons
from support.paths import REPOSITORY, find_workload

WORKLOAD = find_workload("integer_operands")
COLUMNS = ["x", "tokens", "hashed", "masked", "gathered", "classes", "scattered", "rows", "counts", "unused"]
COLUMNS += ["target"]
INT32 = "is out of range [-2147483648, 2147483647]"
# A column and a value on which eager PyTorch raises, and the cause that every backend must name.
INVALID_IN_EAGER = [
    ("target", 3, "index 3 is out of range [0, 2] in aten.nll_loss_forward, computed from the target"),
    ("target", -1, "index -1 is out of range [0, 2]"),
    ("target", 2**32, "index 4294967296 is out of range [0, 2]"),
    ("tokens", 15, "index 16 is out of range [0, 15] in aten.embedding, computed from input 'tokens'"),
    ("tokens", -2, "index -1 is out of range [0, 15]"),
    ("gathered", -1, "index -1 is out of range [0, 3] in aten.gather, computed from input 'gathered'"),
    ("classes", 4, "index 4 is out of range [0, 3]"),
    ("scattered", 4, "index 4 is out of range [0, 3] in aten.scatter, computed from input 'scattered'"),
    ("rows", -17, "index -17 is out of range [-16, 15] in aten.index, computed from input 'rows'"),
    ("counts", 0, "an integer divisor is 0"),
]
INVALID_IN_INT32 = [
    ("hashed", 2**32, f"4294967296 {INT32} in the data, computed from input 'hashed'"),
    ("hashed", 100_000, f"4050300000 {INT32} in aten.mul, computed from input 'hashed'"),
]
VALID = [("target", -100), ("tokens", -1), ("tokens", 14), ("rows", -16), ("hashed", -5), ("counts", -2)]
VALID += [("masked", 2**40 + 5), ("unused", 2**40)]

# Prints the verdicts of both validators on the first batch, with each of the given changes to its last row.
VALIDATE = """import json, sys
from pathlib import Path
from adapters.bounds import InvalidBatch
from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.operators.graph_validator import GraphValidator
from adapters.torch.graph_export.serialization import write_graph
from adapters.torch.reference.prepare import write_prepared_files
from adapters.torch.standalone.batch_validator import BatchValidator
from adapters.workspace import Workspace
workload, directory, changes = sys.argv[1:]
job = Job(JobConfig("cpu", "fp32", "train", 1, 0), Workspace(Path(workload), *[Path(directory)] * 3))
write_prepared_files(job, None, 2, 2)
write_graph(job)
for validator in (GraphValidator(job), BatchValidator(job)):
    for column, value in json.loads(changes):
        batch = job.load_batch(0)
        batch[column][-1] = value
        try:
            validator.validate(batch)
            print("valid")
        except InvalidBatch as error:
            print(error)
"""


def list_cases(uses_int32):
    cases = INVALID_IN_EAGER + [(column, value, "valid") for column, value in VALID]
    cases += [(column, value, cause if uses_int32 else "valid") for column, value, cause in INVALID_IN_INT32]
    # Each of these is valid alone, and the buffers that they advance carry over to the next batch.
    cases += [("counts", 4, "valid")] * 3 + [("counts", 4, "index 4 is out of range [-4, 3] in aten.index")]
    return [*cases, ("counts", 2**30 + 3, "valid"), ("counts", 2**30 + 3, INT32 if uses_int32 else "valid")]


def test_validators_refuse_only_invalid_batches(environments_built, tmp_path):
    changes = json.dumps([(COLUMNS.index(column), value) for column, value, _ in list_cases(True)])
    command = [get_environment_pythons()["torch"], "-Bc", VALIDATE, WORKLOAD, tmp_path, changes]
    verdicts = subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines()
    cases = list_cases(uses_int32=True) + list_cases(uses_int32=False)
    for (column, value, expected), verdict in zip(cases, verdicts, strict=True):
        assert verdict == expected if expected == "valid" else expected in verdict, (column, value, verdict)
