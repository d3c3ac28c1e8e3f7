"""Which shapes without an exported graph a predictor accepts, and how it validates their indices."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from adapters.arrays import save_arrays
from adapters.bounds import InvalidBatch
from adapters.inference.indices import IndexValidator
from adapters.operators.graph_validator import GraphValidator
from adapters.operators.table import INDEX_SIZES
from adapters.shapes.table import UnknownShape

LENGTHS = (3, 8)


def create_ids(length, value=0):
    return [np.full((2, length), value)]


def create_embedding(operand, size):
    arguments = {"weight": {"node": "table"}, "indices": {"node": operand}, INDEX_SIZES: [size]}
    return {"name": "rows", "op": "embedding", "arguments": arguments}


@pytest.fixture
def create_validator(tmp_path):
    """`list_nodes` returns the nodes of the graph for a length."""

    def create(list_nodes):
        for index, length in enumerate(LENGTHS):
            graph = {"batch": ["ids"], "state": {}, "buffers": {}, "results": [], "nodes": list_nodes(length)}
            (tmp_path / f"{index}.json").write_text(json.dumps(graph))
            save_arrays(tmp_path / f"{index}.npz", {})
        job = SimpleNamespace(
            config=SimpleNamespace(seed=0),
            spec=SimpleNamespace(shapes=SimpleNamespace(first_batches=[0, 1]), signature=None, trained={}),
            workspace=SimpleNamespace(get_graph_file=lambda _, index: tmp_path / f"{index}.json"),
            initial_state={},
            load_batch=lambda index: create_ids(LENGTHS[index]),
        )
        return IndexValidator(GraphValidator(job, has_int64=True), ["ids"])

    return create


@pytest.mark.parametrize("invalid_id", [-1, 50])
def test_unseen_length_has_limits_of_seen_ones(create_validator, invalid_id):
    validator = create_validator(lambda _: [create_embedding("ids", 50)])
    validator.validate(create_ids(5, 49))
    with pytest.raises(InvalidBatch, match=rf"index {invalid_id} is out of range \[0, 49\] in ids"):
        validator.validate(create_ids(5, invalid_id))


def test_unseen_length_accepts_negative_index_where_eager_does(create_validator):
    arguments = {"x": {"node": "table"}, "indices": [{"node": "ids"}], INDEX_SIZES: [50]}
    validator = create_validator(lambda _: [{"name": "rows", "op": "index", "arguments": arguments}])
    validator.validate(create_ids(5, -50))
    with pytest.raises(InvalidBatch, match=r"index -51 is out of range \[-50, 49\]"):
        validator.validate(create_ids(5, -51))


def test_longer_sequence_is_accepted_only_without_indices(create_validator):
    create_validator(lambda _: []).validate(create_ids(9))
    with pytest.raises(UnknownShape):
        create_validator(lambda _: [create_embedding("ids", 50)]).validate(create_ids(9))


@pytest.mark.parametrize(
    "list_nodes",
    [
        lambda length: [create_embedding("ids", length)],
        lambda _: [
            {"name": "negated", "op": "neg", "arguments": {"x": {"node": "ids"}}},
            create_embedding("negated", 50),
        ],
    ],
    ids=["limit_depends_on_length", "computed_index"],
)
def test_unseen_length_is_refused_without_common_limits(create_validator, list_nodes):
    validator = create_validator(list_nodes)
    validator.validate(create_ids(8))
    with pytest.raises(UnknownShape):
        validator.validate(create_ids(5))
