"""A workload file imports its project, and so does its copy in an adopted directory. No framework runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adapters.standalone.settings import SETTINGS_FILE
from adapters.user_code import format_location, get_workload_path, is_user_file
from adapters.workspace import Workspace
from bench.environments.workload_file import read_workload
from bench.export.workload_files import copy_workload_files
from support.paths import REPOSITORY, write_files

IMPORT_WORKLOAD = """import json, sys
from pathlib import Path
sys.path.append(sys.argv[1])
from adapters.torch.standalone.workload_files import FileTracker
from adapters.worker.importer import create_module
from adapters.worker.sources import record_sources
from adapters.workspace import Workspace
sys.path[-1] = str(Path("installed/site-packages").absolute())
workspace = Workspace(Path(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[3]), Path())
tracker = FileTracker(workspace)
module = create_module("__workload__", workspace.workload_file, json.loads(sys.argv[4]))
module.__spec__.loader.exec_module(module)
sources = record_sources(workspace)
print(json.dumps({"value": module.VALUE, "sources": sources, "files": tracker.list_files()}, default=str))
"""
PACKAGE = {"app/__init__.py": "", "app/bench/__init__.py": "", "app/models.py": "VALUE = 1"}
NAMESPACE = {"app/models.py": "VALUE = 1"}
SOURCE_LAYOUT = {f"src/{name}": text for name, text in PACKAGE.items()}
RELATIVE = "from ..models import VALUE"
ABSOLUTE = "from app.models import VALUE"
SHADOW = "raise ImportError('this shadows a library')"
READ_DATA = "from pathlib import Path\nVALUE = int((Path(__file__).parent / {!r}).read_text())"
# The workload file comes last, and must find a `VALUE` of 1.
LAYOUTS = {
    "relative": PACKAGE | {"app/bench/w.py": RELATIVE},
    "absolute": PACKAGE | {"app/bench/w.py": ABSOLUTE},
    "reexport": PACKAGE | {"app/__init__.py": ABSOLUTE, "app/bench/w.py": "from app import VALUE"},
    "reexport_without_init": {"app/__init__.py": "VALUE = 1", "app/bench/w.py": "from app import VALUE"},
    "transitive": PACKAGE | {"app/bench/net.py": RELATIVE, "app/bench/w.py": "from .net import VALUE"},
    "source_layout": SOURCE_LAYOUT | {"src/app/bench/w.py": RELATIVE},
    "script": SOURCE_LAYOUT | {"pyproject.toml": "", "scripts/w.py": ABSOLUTE},
    "sibling": PACKAGE | {"tools/__init__.py": "", "tools/w.py": ABSOLUTE},
    "namespace_relative": NAMESPACE | {"app/bench/w.py": RELATIVE},
    "namespace_absolute": NAMESPACE | {"app/bench/w.py": ABSOLUTE},
    "checkout_named_as_package": {f"app/{name}": text for name, text in PACKAGE.items()}
    | {"app/setup.py": "", "app/models/old.py": "", "app/scripts/w.py": ABSOLUTE},
    "module_named_as_package": PACKAGE | {"app/app.py": SHADOW, "app/w.py": ABSOLUTE},
    "neighbour_named_as_package": PACKAGE | {"app/app.py": "VALUE = 1", "app/w.py": "from app import VALUE"},
    "package_named_as_library": {
        "code/m.py": "from code import interact\nVALUE = 1",
        "code/w.py": "from .m import *",
    },
    "standard_library": PACKAGE
    | {"app/wave.py": SHADOW, "wave.py": SHADOW, "app/w.py": f"import wave, models\n{ABSOLUTE}"},
    "standard_library_and_neighbour": PACKAGE
    | {"app/__init__.py": SHADOW, "app/wave.py": SHADOW, "app/w.py": "import wave\nfrom models import VALUE"},
    "package_data": PACKAGE
    | {"app/value.txt": "1", "app/models.py": READ_DATA.format("value.txt"), "app/bench/w.py": RELATIVE},
    "listed_package": PACKAGE
    | {
        "app/ops/__init__.py": "import os\nVALUE = os.listdir(__path__[0]).count('add.py')",
        "app/ops/add.py": "",
        "app/w.py": "from .ops import VALUE",
    },
    "project_data": SOURCE_LAYOUT
    | {
        "data/value.txt": "1",
        "src/app/models.py": READ_DATA.format("../../data/value.txt"),
        "src/app/w.py": ABSOLUTE,
    },
}


@pytest.fixture
def import_workload(tmp_path):
    def import_workload(file, **overrides):
        (tmp_path / "prepared").mkdir(exist_ok=True)
        arguments = [REPOSITORY, file, tmp_path / "prepared", json.dumps(overrides)]
        command = [sys.executable, "-I", "-S", "-c", IMPORT_WORKLOAD, *arguments]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    return import_workload


@pytest.mark.parametrize("layout", LAYOUTS)
def test_workload_and_its_copy_import_the_project(import_workload, tmp_path, layout):
    write_files(tmp_path / "project", {"app/private.txt": ""} | LAYOUTS[layout])
    file = tmp_path / "project" / list(LAYOUTS[layout])[-1]
    result = import_workload(file)
    assert result["value"] == 1
    assert result["sources"]

    write_files(tmp_path / "adopted", {SETTINGS_FILE: "", "__init__.py": ""})
    copy_workload_files({name: Path(path) for name, path in result["files"].items()}, tmp_path / "adopted")
    copied_file = tmp_path / "adopted/workload" / get_workload_path(file)
    shutil.rmtree(tmp_path / "project")
    copy_result = import_workload(copied_file)
    assert copy_result["value"] == 1
    assert sorted(copy_result["sources"].values()) == sorted(result["sources"].values())
    assert not list(tmp_path.rglob("private.txt"))


def test_package_precedes_installed_copy_and_shadows_no_library(import_workload, tmp_path):
    write_files(tmp_path / "installed/site-packages", {"app/__init__.py": SHADOW, "library.py": ""})
    write_files(tmp_path, PACKAGE | {"app/library.py": SHADOW, "app/w.py": f"import library\n{ABSOLUTE}"})
    assert import_workload(tmp_path / "app/w.py")["value"] == 1


def test_symbolic_link_and_parent_reference_find_the_package(import_workload, tmp_path):
    write_files(tmp_path / "project", LAYOUTS["relative"])
    (tmp_path / "link.py").symlink_to("project/app/bench/w.py")
    for name in ("link.py", "project/app/bench/../bench/w.py"):
        result = import_workload(read_workload(str(tmp_path / name)).file)
        assert result["files"].keys() == {*PACKAGE, "app/bench/w.py"}


def test_unread_data_beside_a_package_module_is_copied(import_workload, tmp_path):
    data = {"app/data/__init__.py": READ_DATA.format("0.txt"), "app/data/0.txt": "1", "app/data/1.txt": "1"}
    write_files(tmp_path, data | {"app/w.py": "from .data import VALUE"})
    assert import_workload(tmp_path / "app/w.py")["files"].keys() == {*data, "app/w.py"}


def test_installed_package_of_the_workload_is_user_code(import_workload, tmp_path):
    write_files(
        tmp_path / "site-packages",
        LAYOUTS["relative"] | {"library.py": "", "app/bench/flat.py": "import library"},
    )
    result = import_workload(tmp_path / "site-packages/app/bench/w.py")
    assert result["files"].keys() == {*PACKAGE, "app/bench/w.py"}
    assert get_workload_path(tmp_path / "site-packages/app/bench/flat.py") == "flat.py"


@pytest.mark.parametrize("loader", ["models.py", "data/__init__.py"])
def test_large_data_directory_is_linked(import_workload, tmp_path, loader):
    data = {f"app/data/{index}": "1" for index in range(101)}
    sources = {
        "app/models.py": "from .data import VALUE",
        f"app/{loader}": "VALUE = int(open('app/data/0').read())",
    }
    write_files(tmp_path, LAYOUTS["relative"] | data | sources)
    files = import_workload(tmp_path / "app/bench/w.py")["files"]
    assert files.keys() == {*PACKAGE, *sources, "app/bench/w.py", "app/data"}


@pytest.mark.parametrize("is_in_home", [False, True])
def test_project_file_is_located_as_user_code(tmp_path, monkeypatch, is_in_home):
    write_files(tmp_path, LAYOUTS["relative"])
    if is_in_home:
        monkeypatch.setenv("HOME", str(tmp_path))
    workspace = Workspace(tmp_path / "app/bench/w.py", Path(), Path(), Path())
    assert is_user_file(workspace, str(tmp_path / "app/models.py"))
    assert format_location(workspace, str(tmp_path / "app/models.py"), 3) == "app/models.py, line 3"
    assert is_user_file(workspace, str(tmp_path / "other/module.py")) != is_in_home
    assert not is_user_file(workspace, str(tmp_path / ".venv/lib/site-packages/library.py"))


def test_override_acts_as_an_edit_of_the_assignment(import_workload, tmp_path):
    source = """import sys
DEPTH, NAME = (
    1 / 0
), "a"
WIDTH: int = 2 * DEPTH
def repeat(count): return lambda function: [function()] * count
@repeat(DEPTH)
def names(name=NAME): return name
from layers import get_depth
VALUE = [WIDTH, names, sys._getframe().f_lineno, __name__ == "__workload__" and get_depth()]
"""
    write_files(tmp_path, {"w.py": source, "layers.py": "def get_depth():\n    import w\n    return w.DEPTH"})
    assert import_workload(tmp_path / "w.py", DEPTH="2", NAME='"b"')["value"] == [4, ["b", "b"], 10, 2]
