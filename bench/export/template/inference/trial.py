"""`python trial.py DIRECTORY NAME INPUTS...` saves the predictor's outputs beside each file of inputs."""

import importlib
import importlib.util
import sys
from pathlib import Path

directory, name, *input_files = sys.argv[1:]
# The directory's parent stays off `sys.path`: the user's project there would hide a file that the copy lacks.
spec = importlib.util.spec_from_file_location(name, Path(directory, "__init__.py"))
assert spec and spec.loader
package = sys.modules[name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
predictor = package.load_predictor()
arrays = importlib.import_module(f"{name}.stepbench_adapters.arrays")
workspace = importlib.import_module(f"{name}.stepbench_adapters.workspace")
for file in map(Path, input_files):
    outputs = predictor.compute_outputs(arrays.load_array_list(file))
    arrays.save_array_list(workspace.get_results_file(file), outputs)
