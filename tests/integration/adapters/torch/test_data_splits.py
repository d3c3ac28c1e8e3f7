"""A random train/test split is the same for held-out accuracy and in every adopted epoch."""

import json
import os
import subprocess

import pytest

from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS

# An example is [index, noise], where the noise is its random augmentation.
HEADER = """import random, numpy as np, torch
from torch.utils.data import DataLoader, IterableDataset, random_split
def to_examples(indices, noise=0.0):
    indices = torch.as_tensor(indices).float()
    return torch.stack([indices, indices * 0 + noise], -1), (indices % 2).long()
def augment(indices): return to_examples(indices, torch.rand(torch.as_tensor(indices).shape))
class Augmented:
    def __init__(self, indices): self.indices = indices
    def __len__(self): return len(self.indices)
    def __getitem__(self, index): return augment(self.indices[index])
"""
# Each of these shuffles and augments its 80 training examples, and holds out 20.
LAZY_SPLITS = {
    "torch_generator": """
def data():
    for indices in torch.randperm(100)[:80][torch.randperm(80)].split(8):
        yield augment(indices)
def test_data(): return to_examples(torch.randperm(100)[80:])
""",
    "numpy_generator": """
def data(): yield to_examples(np.random.permutation(np.random.permutation(100)[:80]), np.random.rand())
def test_data(): yield to_examples(np.random.permutation(100)[80:])
""",
    "python_generator": """
def generate(part):
    indices = random.sample(range(100), 100)[part]
    random.shuffle(indices)
    yield augment(indices)
def data(): return generate(slice(80))
def test_data(): return generate(slice(80, None))
""",
    "loader_with_worker": """
def make_loader(part):
    return DataLoader(random_split(Augmented(range(100)), [80, 20])[part], 8, True, num_workers=1)
def data(): return iter(make_loader(0))
def test_data(): return make_loader(1)
""",
    "iterable_dataset": """
class Stream(IterableDataset):
    def __init__(self, part): self.part = part
    def __iter__(self):
        indices = torch.randperm(100)[self.part]
        return map(augment, indices[torch.randperm(len(indices))])
def data(): return Stream(slice(80))
def test_data(): return Stream(slice(80, None))
""",
    "split_while_streaming": """
def generate(is_training):
    for first in range(0, 100, 10):
        indices = torch.tensor(random.sample(range(first, first + 10), 10))
        yield indices[:8][torch.randperm(8)] if is_training else indices[8:]
def data(): return map(augment, generate(True))
def test_data(): return map(to_examples, generate(False))
""",
}
SPLIT = """
def data(): return to_examples(make_pool()[torch.randperm(1000)[:800]])
def test_data(): return to_examples(make_pool()[torch.randperm(1000)[800:]])
"""
DUPLICATES = {
    "few_duplicates": "def make_pool(): return torch.arange(1000).clamp(max=900)" + SPLIT,
    "all_duplicates": "def make_pool(): return torch.arange(1000) % 4" + SPLIT,
    "synthetic_duplicates": "def make_pool(): return torch.rand(500).repeat(2)" + SPLIT,
}
SYNTHETIC = {
    "same_function": "def data(): return to_examples(torch.rand(8))\ntest_data = data",
    "shuffled_training": """
def data(): return DataLoader(Augmented(torch.rand(800)), 8, shuffle=True, collate_fn=drop_noise)
def drop_noise(examples): return to_examples([inputs[0] for inputs, _ in examples])
def test_data(): return to_examples(torch.rand(4000))
""",
    "synthetic_generator": """
def data(count=10): return (to_examples(torch.rand(8)) for _ in range(count))
def test_data(): return data(2)
""",
}
NOT_HELD_OUT = {"training_examples": "def data(): return to_examples(range(80))\ntest_data = data"}

pytestmark = pytest.mark.xdist_group("data_splits")


@pytest.fixture(scope="module")
def inputs(environments_built, tmp_path_factory):
    """By workload name, what tests/scripts/data_splits.py read."""
    directory = tmp_path_factory.mktemp("splits")
    for name, source in (LAZY_SPLITS | DUPLICATES | SYNTHETIC | NOT_HELD_OUT).items():
        (directory / f"{name}.py").write_text(HEADER + source)
    command = [get_environment_pythons()["torch"], SCRIPTS / "data_splits.py", *directory.iterdir()]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}))


def get_indices(examples):
    return [index for index, _ in examples]


@pytest.mark.parametrize("name", DUPLICATES)
def test_duplicates_do_not_change_the_split(inputs, name):
    assert set(get_indices(inputs[name]["seeded_test"])) & set(get_indices(inputs[name]["training"]))
    assert inputs[name]["held_out"] == inputs[name]["seeded_test"]


@pytest.mark.parametrize("name", SYNTHETIC)
def test_synthetic_training_examples_are_not_held_out(inputs, name):
    training = set(get_indices(inputs[name]["training"]))
    assert training & set(get_indices(inputs[name]["seeded_test"]))
    assert not training & set(get_indices(inputs[name]["held_out"]))


def test_fixed_training_examples_are_not_held_out(inputs):
    assert inputs["training_examples"]["held_out"] is None


@pytest.mark.parametrize("name", LAZY_SPLITS)
def test_adopted_epochs_keep_the_split(inputs, name):
    expected = sorted(set(range(100)) - set(get_indices(inputs[name]["held_out"])))
    assert [sorted(get_indices(epoch)) for epoch in inputs[name]["epochs"]] == [expected] * 3


@pytest.mark.parametrize("name", LAZY_SPLITS)
def test_adopted_epochs_vary_order_and_augmentation(inputs, name):
    epochs = inputs[name]["epochs"]
    assert len({tuple(get_indices(epoch)) for epoch in epochs}) == 3
    first_noise, second_noise, third_noise = ({noise for _, noise in epoch} for epoch in epochs)
    assert not (first_noise & second_noise or first_noise & third_noise or second_noise & third_noise)


@pytest.mark.parametrize("name", LAZY_SPLITS | DUPLICATES | SYNTHETIC)
def test_resumed_epoch_repeats_the_uninterrupted_one(inputs, name):
    assert inputs[name]["resumed_epoch"] == inputs[name]["epochs"][-1]


def test_synthetic_generator_gives_new_examples_in_each_epoch(inputs):
    indices = [index for epoch in inputs["synthetic_generator"]["epochs"] for index in get_indices(epoch)]
    assert len(set(indices)) == len(indices) == 240
