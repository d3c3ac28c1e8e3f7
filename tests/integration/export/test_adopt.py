"""`bench adopt`: the directory is a package that trains without stepbench."""

import subprocess

from bench.environments.installer import find_uv
from support.backends import get_training_runtime
from support.commands import run_bench
from support.factories.adopted_project import PLAIN_TRAINING, USER_LOOP, adopt_and_move
from support.paths import find_workload, write_files


def test_moved_directory_trains_and_installs(environments_built, tmp_path):
    """tests/benchmarks/trust/adoption/test_fresh_environment.py has the other frameworks."""
    project, directory = adopt_and_move(tmp_path, "jax-jit")
    paths = list(directory.rglob("*"))
    assert not [path for path in paths if path.is_symlink() or path.name in ("private.txt", ".cache")]
    assert {path.suffix for path in paths} == {"", ".json", ".md", ".npy", ".py", ".toml", ".txt"}
    assert not [path for path in paths if path.is_file() and bytes(tmp_path) in path.read_bytes()]
    runtime = get_training_runtime("jax-jit")
    pins = (directory / "requirements.txt").read_text().splitlines()[1:]
    assert pins == list(runtime.read_pins().values())
    assert {"torch", "jax", "safetensors"} <= runtime.read_pins().keys()

    def run_python(*arguments, cwd):
        return subprocess.check_output(
            [*runtime.command, *arguments], cwd=cwd, env=runtime.environ, text=True
        )

    output = run_python(directory / "train.py", "--steps=30", "--losses=losses.csv", cwd=tmp_path)
    assert "24 steps (23 compiled" in output

    write_files(directory, dict.fromkeys([".venv/lib/six.py", "weights.npz", "script.py"], ""))
    options = ["--no-deps", "--no-cache", f"--python={runtime.interpreter.python}", f"--target={project}"]
    subprocess.run([find_uv(), "pip", "install", *options, directory], check=True)
    installed_names = {path.name for path in (project / "my_model").iterdir()}
    assert installed_names == {"__init__.py", "adopted.json", "stepbench_adapters"}
    write_files(project, {"loop.py": PLAIN_TRAINING + USER_LOOP})  # beside the package, in one process
    assert run_python("loop.py", cwd=project).strip() == str(project / "my_model/__init__.py")


def test_unverified_backend_is_not_adopted(environments_built, tmp_path):
    case = find_workload("data_dependent_branch")
    result = run_bench("adopt", case, "jax-jit", "-o", tmp_path / "out", "--device", "cpu")
    assert (result.returncode, "jax-jit is not adopted. [unsupported]" in result.stdout) == (1, True)
    assert not (tmp_path / "out").exists()
