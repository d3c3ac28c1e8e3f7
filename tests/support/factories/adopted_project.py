"""A project to adopt, and scripts that compare the adopted directory with plain PyTorch."""

import numpy as np

from support.commands import run_bench
from support.paths import write_files

# Code in a package, a data file, held-out data, tied weights, buffers of both kinds, a dict as the batch, a
# parameter in the loss, clipping, a finite schedule, and steps that span two epochs.
PROJECT = {
    "layers/__init__.py": "",
    "layers/net.py": """import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.file, self.again, self.norm = nn.Linear(4, 4), nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.again.weight = self.file.weight
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)
    def forward(self, x):
        return self.again(self.norm(self.file(x)).tanh()) * self.scale
""",
    "custom.py": """from pathlib import Path
import numpy as np, torch
from layers.net import Net
BATCH_SIZE, ACCUMULATION_STEPS, MAX_GRAD_NORM = 4, 2, 0.8
temperature = torch.nn.Parameter(torch.tensor(1.5))
def model(): return Net()
def data():
    x = np.load(Path(__file__).resolve().with_name("points.npy"))
    return {"x": x, "y": x.argmax(1)}
def test_data(): return {"x": data()["x"] * 2, "y": data()["y"]}
def compute_loss(model, batch):
    return torch.nn.functional.cross_entropy(model(batch["x"]) / temperature, batch["y"])
def optimizer(parameters): return torch.optim.SGD([*parameters, temperature], lr=0.05, momentum=0.5)
def scheduler(optimizer): return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=24)
""",
    "private.txt": "never read",
}
# Run it in the project, after `train.py --losses=losses.csv` in the project's parent.
PLAIN_TRAINING = """import numpy as np, torch, custom
torch.manual_seed(0)
model, (x, y) = custom.model(), map(torch.tensor, custom.data().values())
optimizer = custom.optimizer(model.parameters())
scheduler, losses = custom.scheduler(optimizer), []
indices = np.concatenate([np.random.default_rng([0, epoch]).permutation(100) for epoch in (1, 2)])
for step_indices in indices.reshape(-1, 2, 4)[:24]:
    optimizer.zero_grad()
    loss = sum(custom.compute_loss(model, {"x": x[rows].float(), "y": y[rows]}) for rows in step_indices) / 2
    loss.backward()
    torch.nn.utils.clip_grad_norm_([*model.parameters(), custom.temperature], custom.MAX_GRAD_NORM)
    optimizer.step()
    scheduler.step()
    losses.append(loss.item())
def load_tensors(name): return {key: torch.tensor(array) for key, array in np.load(f"../{name}").items()}
adopted = custom.model()
adopted.load_state_dict(load_tensors("weights.npz"))
tolerances = {"rtol": 1e-4, "atol": 1e-5}
torch.testing.assert_close(adopted.state_dict(), model.state_dict(), **tolerances)
expected_globals = {"temperature": custom.temperature}
torch.testing.assert_close(load_tensors("weights.globals.npz"), expected_globals, **tolerances)
adopted_losses = np.loadtxt("../losses.csv", delimiter=",", skiprows=1)
np.testing.assert_allclose(adopted_losses, list(enumerate(losses, 1)), **tolerances)
"""
# It prints the file of the package.
USER_LOOP = """import copy, sys, torch
from my_model import compile_step
def compute_loss(model, batch): return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
torch.manual_seed(0)
model = torch.nn.Linear(4, 2)
expected = copy.deepcopy(model)
optimizer = torch.optim.SGD(expected.parameters(), lr=0.1)
step = compile_step(model, torch.optim.SGD(model.parameters(), lr=0.1), compute_loss)
for _ in range(5):
    batch = torch.randn(8, 4), torch.arange(8) % 2
    step(batch)
    optimizer.zero_grad()
    compute_loss(expected, batch).backward()
    optimizer.step()
torch.testing.assert_close(model.state_dict(), expected.state_dict())
assert step.compiled_step_count >= 4
print(sys.modules["my_model"].__file__)
"""


def adopt_and_move(parent, backend):
    """Adopt `PROJECT` as the package `my_model`. Return the project and the directory, both moved."""
    project = parent / "project"
    write_files(project, PROJECT)
    np.save(project / "points.npy", np.random.default_rng(1).normal(size=(100, 4)))
    (project / "links").mkdir()  # so that the code and the data lie beside the target of a symbolic link
    (project / "links" / "custom.py").symlink_to("../custom.py")
    result = run_bench("adopt", "links/custom.py", backend, "-o", "my-model", "--device", "cpu", cwd=project)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "from my_model import compile_step" in result.stdout
    directory = (project / "my-model").rename(parent / "moved")
    return project.rename(parent / "renamed"), directory
