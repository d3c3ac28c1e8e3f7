"""An adopted `train.py` trains as a plain loop does, resumes exactly, and never loses its training."""

import dataclasses
import os
import pty
import re
import shutil
import subprocess

import numpy as np
import psutil
import pytest

from adapters.codec import encode_json
from adapters.job_config import JobConfig
from adapters.standalone.settings import Settings
from bench.registry import ADAPTERS_DIRECTORY
from support.adoption import resumable_workloads
from support.adoption.resumable_workloads import HEADER, insert_into_loop, insert_signal
from support.backends import get_training_runtime
from support.paths import REPOSITORY, SCRIPTS

pytestmark = pytest.mark.xdist_group("train")  # in one process, so that torch is imported once

TRAIN_SCRIPT = (REPOSITORY / "bench/export/template/train.py").read_text()
CHECKPOINT = "weights.checkpoint.safetensors"
SETTINGS = Settings(
    backend="torch-eager",
    run="stepbench_adapters.torch.eager:Eager",
    build_entries=[],
    needs_graph=False,
    config=JobConfig("cpu", "fp32", "train", threads=1, seed=0),
    environ={},
    workload="mine.py",
    batch_size=8,
)
WRITE_SPEC = """import shutil, tempfile
from pathlib import Path
from stepbench_adapters.job import Job
from stepbench_adapters.standalone.settings import Settings
from stepbench_adapters.torch.reference.prepare import write_prepared_files
from stepbench_adapters.torch.update import schedule
from stepbench_adapters.workspace import Workspace
schedule.MAX_STEP_COUNT = 200
with tempfile.TemporaryDirectory() as name:
    workspace = Workspace(Path("workload/mine.py").absolute(), *[Path(name)] * 3)
    job = Job(Settings.read(Path()).config, workspace).replace_config(is_deterministic=True)
    write_prepared_files(job, None, 2, 2)
    shutil.copy(workspace.spec_file, ".")
"""
# The tests append to it. An epoch has 12 full batches and a short one.
PLAIN = f"""{HEADER}
def model(): return nn.Sequential(nn.Linear(4, 8, False), nn.BatchNorm1d(8), nn.Linear(8, 3))
def data(): return DataLoader(list(zip(INPUTS, TARGETS)), 8)
def optimizer(parameters): return torch.optim.Adam(parameters, lr=0.01)
"""
PLAIN_LOOP = """import itertools, runpy, numpy as np, torch
globals().update(runpy.run_path("workload/mine.py"))
torch.manual_seed(0)
model = model()
optimizer = optimizer(model.parameters())
scheduler = scheduler(optimizer)
for micro_batches in itertools.batched([*data(), *data()], ACCUMULATION_STEPS):
    optimizer.zero_grad()
    for inputs, targets in micro_batches:
        (F.cross_entropy(model(inputs), targets) / ACCUMULATION_STEPS).backward()
    nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
    optimizer.step()
    scheduler.step()
np.savez("expected.npz", **model.state_dict())
print(f"step 13: held-out loss {F.cross_entropy(model.eval()(test_data()[0]), test_data()[1]):.4f}")
"""
FAULTY_DATA = """
def data():
    for number in range(1, 65):
        inputs, targets = INPUTS[number : number + 8].clone(), TARGETS[number : number + 8].clone()
        if number == 41: {fault}
        yield inputs, targets
"""


@dataclasses.dataclass
class Directory:
    """An adopted directory, whose scripts run in forks of `server`."""

    path: object
    server: subprocess.Popen

    def run_script(self, text, *arguments, terminal=None):
        (self.path / "train.py").write_text(text)
        outputs = [self.path / "stdout.txt", self.path / "stderr.txt"]
        request = [["train.py", *arguments], self.path, *([terminal] * 2 if terminal else outputs)]
        print(encode_json(request), file=self.server.stdin, flush=True)
        status = int(self.server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, *(file.read_text() for file in outputs))

    def train(self, *arguments, script=TRAIN_SCRIPT, status=0):
        result = self.run_script(script, *arguments)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def write_workload(self, source):
        (self.path / "workload" / "mine.py").write_text(source)

    def adopt_workload(self, source, settings=SETTINGS):
        (self.path / "adopted.json").write_text(encode_json(settings))
        self.write_workload(source)
        self.train(script=WRITE_SPEC)

    def read_weights(self, name="weights.npz"):
        return dict(np.load(self.path / name))

    def assert_expected_weights(self):
        np.testing.assert_equal(self.read_weights(), self.read_weights("expected.npz"))


@pytest.fixture(scope="module")
def template(environments_built, tmp_path_factory):
    import_directory = tmp_path_factory.mktemp("imports")
    (import_directory / "stepbench_adapters").symlink_to(ADAPTERS_DIRECTORY)
    runtime = get_training_runtime("torch-eager")
    python_path = f"{import_directory}:{runtime.environ['PYTHONPATH']}"
    environ = runtime.environ | {"PYTHONPATH": python_path, "OMP_NUM_THREADS": "1"}
    command = [*runtime.command, SCRIPTS / "fork_scripts.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environ, text=True, **pipes) as server:
        directory = Directory(tmp_path_factory.mktemp("template"), server)
        (directory.path / "workload").mkdir()
        directory.adopt_workload(PLAIN)
        yield directory


@pytest.fixture
def directory(template, tmp_path):
    return Directory(shutil.copytree(template.path, tmp_path / "adopted"), template.server)


def test_weights_and_held_out_loss_equal_those_of_a_plain_loop(directory):
    directory.write_workload(f"""{PLAIN}
ACCUMULATION_STEPS, MAX_GRAD_NORM = 2, 0.1
def scheduler(optimizer): return torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
def test_data(): return INPUTS[:20].cos(), TARGETS[:20]
""")
    expected_line = directory.train(script=PLAIN_LOOP).stdout
    stdout = directory.train("--epochs=2", "--evaluate-every=5").stdout
    directory.assert_expected_weights()
    assert re.findall(r"step (\d+): held-out", stdout) == ["5", "10", "13"]
    assert expected_line in stdout


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("LOADER_WORKERS", "torch-eager"),
        ("SPLITTING_GENERATOR", "torch-eager"),
        ("PYTHON_STATE", "torch-eager"),
        ("PHASES", "torch-eager"),
        ("SPLITTING_GENERATOR", "torch-export"),
    ],
)
def test_resume_after_sigkill_equals_an_uninterrupted_run(directory, name, backend):
    settings = SETTINGS
    if backend == "torch-export":
        entries = {
            "run": "stepbench_adapters.torch.export:Exported",
            "build_entries": ["stepbench_adapters.torch.export:save_program"],
        }
        settings = dataclasses.replace(SETTINGS, backend=backend, **entries)
    directory.adopt_workload(getattr(resumable_workloads, name), settings)
    directory.train("--steps=20", "-o", "expected.npz", "--losses=expected.csv")
    options = ["--losses=losses.csv", "--evaluate-every=3"]
    killed_script = insert_signal(TRAIN_SCRIPT, 18, "SIGKILL")
    directory.train("--steps=20", "--checkpoint-every=8", *options, script=killed_script, status=-9)
    result = directory.train(f"--resume={CHECKPOINT}", *options)

    assert ("Resuming after step 16." in result.stdout, result.stderr) == (True, "")
    assert ("Reading epochs 1 to" in result.stdout) == (name in ("PYTHON_STATE", "PHASES"))
    directory.assert_expected_weights()
    assert (directory.path / "losses.csv").read_text() == (directory.path / "expected.csv").read_text()
    assert not list(directory.path.glob("*-1.*"))
    if name == "SPLITTING_GENERATOR":
        scale = directory.read_weights("weights.globals.npz")["scale"]
        assert 1 != scale == directory.read_weights("expected.globals.npz")["scale"]


def test_resume_is_refused_if_a_schedule_cannot_be_replayed(directory):
    directory.adopt_workload(resumable_workloads.PHASES.replace("== 3:", "== 3 and random.random() < 1:"))
    directory.train("--steps=5")
    stderr = directory.train(f"--resume={CHECKPOINT}", "--steps=9", status=1).stderr
    assert stderr.startswith("The checkpoint cannot restore the learning rate scheduler")


@pytest.mark.parametrize("function_name", ["data", "model"])  # the loader calls model() for a short batch
def test_loader_that_needs_cuda_continues_in_process(directory, function_name):
    directory.train("--epochs=2", "-o", "expected.npz")
    directory.write_workload(f"""{PLAIN}
def {function_name}(create={function_name}, pid=os.getpid()):
    if os.getpid() != pid: raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    return create()
""")
    assert "Batches are loaded between steps" in directory.train("--epochs=2").stdout
    directory.assert_expected_weights()


def test_changed_buffer_outside_the_state_dict_is_saved(directory):
    directory.write_workload(f"""{PLAIN}
class model(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        for name in ("count", "constant"): self.register_buffer(name, torch.zeros(()), persistent=False)
    def forward(self, x):
        self.count += 1
        return super().forward(x)
""")
    directory.train("--steps=2")
    assert directory.read_weights("weights.globals.npz") == {"buffers.count": 2}


def test_loader_and_its_workers_die_with_train_py(directory):
    directory.write_workload(f"""{PLAIN}
def collate(examples):
    os.write(1, b"%d %d\\n" % (os.getpid(), os.getppid()))  # one write, since two workers share stdout
    return torch.utils.data.default_collate(examples)
def data(): return DataLoader(list(zip(INPUTS, TARGETS)) * 1000, 8, num_workers=2, collate_fn=collate)
""")
    stdout = directory.train(script=insert_signal(TRAIN_SCRIPT, 3, "SIGKILL"), status=-9).stdout
    pids = {int(pid) for pair in re.findall(r"^(\d+) (\d+)$", stdout, re.MULTILINE) for pid in pair}
    processes = [process for process in psutil.process_iter() if process.pid in pids]
    _, remaining = psutil.wait_procs(processes, timeout=3)
    assert len(pids) == 3
    assert [process for process in remaining if process.status() != psutil.STATUS_ZOMBIE] == []


def test_augmentation_and_dropout_are_new_in_each_epoch(directory):
    directory.write_workload(f"""{PLAIN}
class Noise:
    def __len__(self): return 8
    def __getitem__(self, index):
        return torch.tensor([torch.rand(()), random.random(), np.random.rand(), 0]), 0
def print_sample(_, args): print("sample", *args[0][0, :3].tolist(), torch.rand(()).item())
def data(): return DataLoader(Noise(), 8, num_workers=1)
def model():
    layer = nn.Linear(4, 3)
    layer.register_forward_pre_hook(print_sample)
    return layer
""")
    samples = " ".join(re.findall(r"sample (.*)", directory.train("--epochs=3").stdout)).split()
    assert len(samples) == len(set(samples)) == 12


def test_data_sees_a_variable_that_the_step_changes(directory):
    directory.adopt_workload(f"""{PLAIN}
STEP = 0
def loss(output, target):
    global STEP
    STEP += 1
    return F.cross_entropy(output, target)
def data():
    while STEP < 30: yield INPUTS[:8], TARGETS[:8]
""")
    assert "the weights after step 30" in directory.train("--epochs=1", "--steps=100").stdout


@pytest.mark.parametrize(
    ("source", "step_count"),
    [
        ("def data(): return INPUTS[:98], TARGETS[:98]", 13),
        ("def data(): return INPUTS[:97], TARGETS[:97]", 12),
        ("def data(): return DataLoader(list(zip(INPUTS, TARGETS)), 8, drop_last=True)", 12),
        ("def loss(output, target): return F.cross_entropy(output.view(BATCH_SIZE, 3), target)", 12),
    ],
    ids=["two_rows", "one_row", "drop_last", "built_in_size"],
)
def test_short_last_batch_is_trained_if_the_model_takes_it(directory, source, step_count):
    directory.write_workload(PLAIN + source)
    assert f"the weights after step {step_count}\n" in directory.train().stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("targets[0] = 3", "Stopped before batch 41 of epoch 1: IndexError: Target 3 is out of bounds."),
        ("raise OSError('no image')", "Stopped before batch 41 of epoch 1: OSError: no image"),
        ("inputs[0] = torch.nan", "Training diverged at step 41: 0.weight became nan."),
    ],
)
def test_fault_saves_the_step_before(directory, fault, message):
    directory.write_workload(PLAIN + FAULTY_DATA.format(fault=fault))
    directory.train("--steps=40", "-o", "expected.npz")
    assert directory.train("--checkpoint-every=30", status=1).stderr.splitlines()[-1] == message
    directory.assert_expected_weights()

    directory.write_workload(PLAIN + FAULTY_DATA.format(fault="pass"))
    resumed_step = 30 if "diverged" in message else 40
    assert directory.train(f"--resume={CHECKPOINT}").stdout.startswith(f"Resuming after step {resumed_step}.")


def test_killed_loader_stops_training_and_saves_weights(directory):
    directory.write_workload(PLAIN + FAULTY_DATA.format(fault="__import__('time').sleep(0.5); os._exit(7)"))
    result = directory.train(status=1)
    assert result.stderr == "The process that loads data() ended with exit code 7.\n"
    assert "Saved" in result.stdout


def test_batch_of_ignored_targets_does_not_stop_training(directory):
    directory.write_workload(PLAIN + FAULTY_DATA.format(fault="targets[:] = -100"))
    assert "last loss nan" in directory.train("--steps=41").stdout
    assert np.isfinite(directory.read_weights()["0.weight"]).all()


@pytest.mark.parametrize("wrapper", ["cycle", "torch.optim.lr_scheduler.ChainedScheduler([cycle])"])
def test_training_ends_with_one_cycle(directory, wrapper):
    directory.write_workload(f"""{PLAIN}
def scheduler(optimizer):
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
    return {wrapper}
""")
    directory.train("--steps=20", "-o", "expected.npz")
    assert "Training ends with the schedule, after step 20." in directory.train("--steps=50").stdout
    directory.assert_expected_weights()


def test_negative_rate_stops_training(directory):
    directory.write_workload(
        PLAIN
        + "def scheduler(optimizer): return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 4 - n)"
    )
    result = directory.train(status=1)
    assert result.stderr.endswith("the scheduler sets the learning rate to -0.01\n")
    assert "the weights after step 5" in result.stdout


def test_sigterm_inside_a_step_saves_a_whole_step(directory):
    directory.write_workload(f"""{PLAIN}
CALLS = iter(range(1, 100))
def loss(output, target):
    if next(CALLS) == 5:
        os.kill(os.getpid(), 15)
    return F.cross_entropy(output, target)
""")
    result = directory.train("--epochs=2", "--losses=losses.csv", status=143)
    assert result.stderr == "Stopped by SIGTERM.\n"
    directory.write_workload(PLAIN)
    directory.train(f"--resume={CHECKPOINT}", "--losses=losses.csv")
    directory.train("--epochs=2", "-o", "expected.npz", "--losses=expected.csv")
    directory.assert_expected_weights()
    assert (directory.path / "losses.csv").read_text() == (directory.path / "expected.csv").read_text()


def test_sighup_saves_after_the_terminal_is_gone(directory):
    controller, terminal = pty.openpty()
    with subprocess.Popen(["head", "-c1"], stdin=controller, stdout=subprocess.PIPE) as reader:
        os.close(controller)  # so the terminal is gone once `reader` has ended
        statement = "__import__('time').sleep(0.5); os.kill(os.getpid(), signal.SIGHUP)"
        result = directory.run_script(
            insert_into_loop(TRAIN_SCRIPT, 5, statement), terminal=os.ttyname(terminal)
        )
        os.close(terminal)
        assert (result.returncode, reader.stdout.read()) == (129, b"\r")
    assert directory.read_weights()["1.num_batches_tracked"] == 5


def test_new_run_keeps_the_files_of_an_earlier_one(directory):
    names = ["weights.npz", "weights.globals.npz", CHECKPOINT, "losses.csv"]
    for name in names:
        (directory.path / name).write_text("earlier")
    directory.train("--checkpoint-every=2", "--losses=losses.csv")
    assert [file.read_text() for file in directory.path.glob("*-[0-9].*")] == ["earlier"] * len(names)


def test_unseeded_data_resumes_at_its_position(directory):
    directory.write_workload(f"""{PLAIN}
def data(): return INPUTS + torch.tensor(np.random.default_rng().random()), TARGETS
""")
    directory.train("--steps=20")
    stdout = directory.train(f"--resume={CHECKPOINT}", "--epochs=2").stdout
    assert stdout.startswith("data() gives other batches than before the checkpoint")
    assert "the weights after step 26" in stdout


def test_invalid_checkpoint_is_refused_and_nothing_is_written(directory):
    directory.train("--steps=2", "-o", "other.npz")
    checkpoint = "other.checkpoint.safetensors"
    (directory.path / "truncated").write_bytes((directory.path / checkpoint).read_bytes()[:-1])
    cases = [
        (PLAIN, "truncated", "it is truncated"),
        (PLAIN, "other.npz", "no checkpoint"),
        (PLAIN, "missing", "there is no such file"),
        (PLAIN.replace("8, 3)", "8, 4)"), checkpoint, "model.2.weight is [3, 8] there, and [4, 8] here"),
        (PLAIN.replace("Adam", "SGD"), checkpoint, "the optimizer is ['Adam'] there, and ['SGD'] here"),
    ]
    for source, file, cause in cases:
        directory.write_workload(source)
        (line,) = directory.train(f"--resume={file}", status=1).stderr.splitlines()
        assert cause in line
    assert not list(directory.path.glob("weights*"))
