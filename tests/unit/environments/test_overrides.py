"""`--set`: which values are accepted, and the workloads that they produce. No framework runs here."""

import re

import pytest

from bench.environments.overrides import format_settings
from bench.environments.workload_file import read_workload, read_workloads
from bench.errors import UsageError
from bench.runner.plan import PlanOptions, create_plan

SOURCE = """from config import IMPORTED
DEPTH = 2
RATE, IS_CAUSAL = 0.1, True
NAME: str = "gelu"
CLIP: float | None = 1.0
BETAS = (0.9, 0.99)
WIDTH = 4 * DEPTH
FIRST = SECOND = 1
TWICE = 1
lower = 1
if DEPTH:
    TWICE += 1
    NESTED = 1
def model():
    LOCAL = DEPTH = 1
if __name__ == "__main__":
    DEPTH = 3
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "gpt.py").write_text(SOURCE)
    return str(tmp_path / "gpt.py")


@pytest.mark.parametrize(
    ("setting", "expected_literal", "expected_label"),
    [
        ("DEPTH=0x10", "16", "16"),
        ("RATE=1", "1.0", "1.0"),
        ("RATE=-1e-3", "-0.001", "-0.001"),
        ("IS_CAUSAL=False", "False", "False"),
        ("NAME=relu", '"relu"', "relu"),
        ("NAME='relu'", '"relu"', "relu"),
        ("NAME=org/bert-base", '"org/bert-base"', "org/bert-base"),
        ("NAME=4", '"4"', '"4"'),
        ("NAME=None", '"None"', '"None"'),
        ("NAME=", '""', '""'),
        ("NAME=it's\n", '"it\'s\\n"', '"it\'s\\n"'),
        ("CLIP=None", "None", "None"),
        ("BETAS=0.8,0.9", "(0.8, 0.9)", "(0.8, 0.9)"),
        ("WIDTH=64", "64", "64"),
    ],
)
def test_value_is_normalized(file, setting, expected_literal, expected_label):
    name = setting.partition("=")[0]
    (workload,) = read_workloads([file], [setting])
    assert workload.overrides == {name: expected_literal}
    assert workload.name == f"gpt[{name}={expected_label}]"
    assert read_workloads([file], format_settings(workload.overrides)) == [workload]


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("DEPTH", "takes NAME=VALUE"),
        ("DEPHT=4", "gpt.py: unknown constant 'DEPHT'. Did you mean 'DEPTH'?"),
        ("depth=4", "Did you mean 'DEPTH'?"),
        ("lower=4", "unknown constant 'lower'"),
        ("IMPORTED=4", "line 1, is no top-level assignment"),
        ("FIRST=4", "line 8, is no top-level assignment"),
        ("NESTED=4", "line 13, is no top-level assignment"),
        ("LOCAL=4", "line 15, is no top-level assignment"),
        ("TWICE=4", "assigns it in lines 9 and 12"),
        ("DEPTH=4.0", "'4.0' is not of type int"),
        ("DEPTH=True", "is not of type int"),
        ("RATE=None", "is not of type float"),
        ("IS_CAUSAL=false", "'false' is not a Python literal"),
        ("WIDTH=print(1)", "is not a Python literal"),
        ("WIDTH={[]: 1}", "is not a Python literal"),
        ("WIDTH=" + "(" * 400, "is not a Python literal"),
        ("NAME=" + "a" * 1001, "over 1000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_setting_is_refused(file, setting, expected_message):
    with pytest.raises(UsageError, match=re.escape(expected_message)):
        read_workloads([file], [setting])


def test_distinct_values_give_their_product_with_distinct_hashes(file):
    workloads = read_workloads([file], ["RATE=1", "DEPTH=8", "DEPTH=4", "RATE=2", "RATE=1.0"])
    expected_names = [f"gpt[DEPTH={depth},RATE={rate}]" for depth in (8, 4) for rate in (1.0, 2.0)]
    assert [workload.name for workload in workloads] == expected_names
    assert len({workload.hash_with_imports({}) for workload in [*workloads, read_workload(file)]}) == 5
    assert workloads[0].find_changed_file({}) is None


def test_clipping_and_integer_zero_accept_other_types(tmp_path):
    (tmp_path / "net.py").write_text("MAX_GRAD_NORM = 1.0\nDROPOUT = 0\n")
    (workload,) = read_workloads([str(tmp_path / "net.py")], ["MAX_GRAD_NORM=None", "DROPOUT=0.1"])
    assert workload.overrides == {"DROPOUT": "0.1", "MAX_GRAD_NORM": "None"}


def test_too_many_combinations_are_refused(file):
    settings = [f"{name}={value}" for name in ("DEPTH", "WIDTH", "RATE") for value in range(5)]
    with pytest.raises(UsageError, match="125 combinations of values, and the limit is 64"):
        read_workloads([file], settings)


def test_every_file_needs_the_constant(file):
    workloads = read_workloads(["xor", "vit"], ["BATCH_SIZE=8"])
    assert [workload.name for workload in workloads] == ["xor[BATCH_SIZE=8]", "vit[BATCH_SIZE=8]"]
    assert workloads[0].hash_with_imports({}) != read_workload("xor").hash
    with pytest.raises(UsageError, match=r"xor\.py: unknown constant 'DEPTH'"):
        read_workloads([file, "xor"], ["DEPTH=8"])


def test_directory_names_are_distinct_short_and_plain(file):
    values = ["a/b", "a b", "a/../../b", "[*]", "$(a)", "%j", "é", "\udcff", "a" * 900, "a" * 901]
    plan = create_plan(PlanOptions([file], devices=["cpu"], overrides=[f"NAME={value}" for value in values]))
    assert len({benchmark.directory for benchmark in plan.benchmarks}) == len(values)
    for benchmark in plan.benchmarks:
        assert re.fullmatch(r"cells/gpt-[\w.-]{1,70}", benchmark.directory, re.ASCII)
        assert benchmark.workload.name.isprintable()


@pytest.mark.parametrize(
    "setting",
    [
        "NAME=/home/alice",
        "NAME=~/alice",
        "BETAS=(1, '/data/alice')",
        "NAME=sqlite:////home/alice/a.db",
        "NAME=a.csv,/home/alice",
        "NAME=--dir=/home/alice",
    ],
)
def test_local_path_is_in_no_stored_text(file, setting):
    (workload,) = read_workloads([file], [setting])
    assert "alice" not in str([workload.name, workload.directory_name, format_settings(workload.overrides)])
