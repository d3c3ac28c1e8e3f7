"""Which exceptions in a worker are stepbench's."""

import pytest

from adapters.errors import FaultSource
from adapters.shapes.mix import get_shape
from adapters.user_code import convert_exception
from adapters.workspace import Workspace


def crash_in_adapter():
    get_shape([None])


def crash_inside_compiler():
    try:
        crash_in_adapter()
    except AttributeError as error:
        raise RuntimeError(f"the compiler raised {error!r}") from None


def fail_after_handled_crash():
    try:
        crash_in_adapter()
    except AttributeError as error:
        raise ValueError("no kernel") from error


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (crash_in_adapter, FaultSource.STEPBENCH),
        (crash_inside_compiler, FaultSource.STEPBENCH),
        (fail_after_handled_crash, FaultSource.BACKEND),
    ],
)
def test_exception_is_attributed_to_the_code_that_raised_it(tmp_path, function, expected):
    with pytest.raises((AttributeError, RuntimeError, ValueError)) as raised:
        function()
    error = convert_exception(Workspace(tmp_path / "model.py", tmp_path, tmp_path, tmp_path), raised.value)
    assert error.source == expected
    assert str(error).startswith("stepbench crashed in adapters/shapes/mix.py:") == (
        expected == FaultSource.STEPBENCH
    )
