"""A batch's tree, from flattening through the spec's JSON to the argument of `compute_loss`."""

import collections
import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest

from adapters.bounds import describe_violation
from adapters.codec import decode_value, encode_json
from adapters.errors import BadWorkload
from adapters.step.batch_signature import BatchSignature
from adapters.step.batch_tree import TENSOR, find_tree_difference, flatten_tree

Pair = collections.namedtuple("Pair", ["first", "second"])
FIRST, SECOND = np.float32(1), np.float32(2)  # they stand for tensors, and can be compared


@dataclasses.dataclass(slots=True)
class Scaled:
    value: np.float32

    def __post_init__(self):
        self.value *= 2


def flatten(batch):
    return flatten_tree(batch, lambda value: TENSOR if isinstance(value, np.float32) else None)


def create_saved_signature(batch, omitted_paths=()):
    columns, tree = flatten(batch)
    tree = tree.omit_values(omitted_paths).map_values(lambda node: dataclasses.replace(node, value=None))
    text = encode_json(BatchSignature(len(columns), [], None, tree))
    return columns, decode_value(BatchSignature, json.loads(text))


@pytest.mark.parametrize(
    "batch",
    [
        FIRST,
        {"b": [FIRST, None], 1: (SECOND, "text"), "1": {("a", 2): FIRST}, None: (1, [2.5])},
        Pair(FIRST, Pair(SECOND, True)),
        Scaled(FIRST),
        collections.UserDict(ids=FIRST),
        collections.OrderedDict(b=FIRST, a=SECOND),
        SimpleNamespace(ids=FIRST, empty={}),
    ],
    ids=lambda batch: type(batch).__name__,
)
def test_saved_tree_rebuilds_types_and_values(batch):
    columns, signature = create_saved_signature(batch)
    rebuilt = signature.build_tree(columns)
    assert (type(rebuilt), repr(rebuilt)) == (type(batch), repr(batch))


def test_omitted_value_raises_when_read():
    columns, signature = create_saved_signature({"x": FIRST, "ids": [1, 2]}, ["batch['ids']"])
    with pytest.raises(BadWorkload, match=r"the loss reads batch\['ids'\]"):
        len(signature.build_tree(columns)["ids"])


def test_violation_names_leaf_by_path():
    _, signature = create_saved_signature(collections.UserDict(x=FIRST, graph=Scaled(FIRST)))
    assert describe_violation("", "", signature, [1]).endswith("computed from batch['graph'].value")


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"a": SECOND, "b": FIRST, "ids": [1, 2]}, None),
        ({"b": FIRST, "a": FIRST, "ids": []}, "their keys differ in order"),
        ({"a": FIRST, "b": None, "ids": []}, "only some have batch['b'] (a tensor)"),
    ],
)
def test_structure_differs_only_by_keys_and_kinds(other, expected):
    assert (
        find_tree_difference(flatten({"a": FIRST, "b": SECOND, "ids": [1]})[1], flatten(other)[1]) == expected
    )


def test_local_class_is_refused():
    class Local(SimpleNamespace):
        pass

    columns, signature = create_saved_signature(Local(x=FIRST))
    with pytest.raises(BadWorkload, match="Define that class at the top level"):
        signature.build_tree(columns)
