"""A predictor binds its arguments as the model does, and converts only what keeps its value."""

import numpy as np
import pytest

from adapters.bounds import InvalidBatch
from adapters.inference.arguments import CallSignature, TensorType, convert_input

IDS, MASK = np.array([1]), np.array([True])
# Of `forward(ids, extras, labels=None, scale=1.0, tag="")`, called with `scale=2.0` and an unread tag.
SIGNATURE = CallSignature(
    parameters=["ids", "extras", "labels", "scale", "tag"],
    defaults={"labels": "None", "scale": "1.0", "tag": "''"},
    inputs={"ids": TensorType("int64", 1), "extras['mask']": TensorType("bool", 1)},
    constants={"scale": "2.0", "tag": None},
)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (([1], {"mask": MASK}, None, 2.0), {}),
        ((), {"scale": 2.0, "extras": {"mask": MASK}, "ids": IDS, "tag": object()}),
    ],
)
def test_equivalent_calls_give_same_inputs(args, kwargs):
    inputs, torch_device = SIGNATURE.convert_arguments(args, kwargs)
    assert ([array.dtype for array in inputs], torch_device) == ([np.int64, np.bool], None)


@pytest.mark.parametrize(
    ("extras", "kwargs", "cause"),
    [
        ({"mask": MASK}, {}, "built for scale=2.0"),
        ({"mask": MASK}, {"scale": 2.0, "labels": 1}, "built for labels=None"),
        ({"mask": MASK}, {"scale": 2.0, "labels": IDS}, "takes the tensors"),
        ({"mask": MASK}, {"scale": 2.0, "ids": IDS}, "multiple values for the argument ids"),
        ({"mask": MASK, "flag": True}, {"scale": 2.0}, r"without the argument extras\['flag'\]"),
        ({}, {"scale": 2.0}, "takes the tensors"),
    ],
)
def test_other_calls_are_refused(extras, kwargs, cause):
    with pytest.raises(TypeError, match=cause):
        SIGNATURE.convert_arguments((IDS, extras), kwargs)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0.1, np.inf, np.nan], "float32"),
        ([3], "float32"),
        ([255], "uint8"),
        ([0, 1], "bool"),
        ([True], "int64"),
    ],
)
def test_representable_values_are_converted(values, dtype):
    converted = convert_input("x", values, TensorType(dtype, 1))
    np.testing.assert_array_equal(converted, np.array(values, dtype), strict=True)


@pytest.mark.parametrize(
    ("values", "dtype", "cause"),
    [
        ([1e300], "float32", "cannot represent 1e"),
        ([2**24 + 1], "float32", "cannot represent 16777217"),
        ([2**63], "int64", "cannot represent 9223372036854775808"),
        ([2**31], "int32", "cannot represent"),
        ([-1], "uint8", "cannot represent -1"),
        ([2], "bool", "cannot represent 2"),
        ([0.0], "bool", "must be bool, and it is float64"),
        ([True], "float32", "must be float32, and it is bool"),
        ([1.5], "int64", "must be int64"),
        (["a"], "int64", "must be int64"),
        ([[1]], "int64", r"must have 1 dimensions, and its shape is \(1, 1\)"),
    ],
)
def test_lossy_conversions_are_refused(values, dtype, cause):
    with pytest.raises(InvalidBatch, match=cause):
        convert_input("x", values, TensorType(dtype, 1))
