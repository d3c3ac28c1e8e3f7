import pytest

from adapters.profiles import BETWEEN_OPERATORS, attribute_time, find_xla_spans, write_operator_times
from bench.analysis.profiles import read_operator_shares
from bench.errors import UsageError


def test_xla_instruction_lasts_until_its_end_event_and_no_time_counts_twice(tmp_path):
    starts_us = {
        "while.1": 0,
        "conv_general_dilated.5": 10,
        "copy_add_fusion.3.clone": 40,
        "end: conv_general_dilated.5": 60,
        "end: copy_add_fusion.3.clone": 70,
        "end: while.1": 70,
        "ThunkExecutor::Execute": 71,
        "wrapped_reduce_window": 85,
        "end: wrapped_reduce_window": 100,
    }
    events = [{"ph": "X", "name": name, "ts": time, "dur": 1} for name, time in starts_us.items()]
    write_operator_times(tmp_path, attribute_time(find_xla_spans(events[::-1])))
    shares = read_operator_shares({"profile/operators.csv": tmp_path / "operators.csv"})
    assert shares.set_index("operator").share.to_dict() == pytest.approx(
        {
            "convolution": 0.4,
            "fused copy, add": 0.2,
            "while": 0.1,
            "reduce-window": 0.15,
            BETWEEN_OPERATORS: 0.15,
        }
    )


@pytest.mark.parametrize("content", ["", "name,time\na,1\n", "operator,seconds\na,slow\n"])
def test_damaged_table_is_usage_error(tmp_path, content):
    (tmp_path / "operators.csv").write_text(content)
    with pytest.raises(UsageError, match="a profile is damaged"):
        read_operator_shares({"profile/operators.csv": tmp_path / "operators.csv"})
