"""The keys of the JSON format, and escaping in CSV and Markdown."""

import dataclasses
import io
import json

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from bench.reporting.formats import encode_csv, format_csv, format_json, format_markdown
from support.factories.records import BENCHMARK, make_cell, make_result, make_untimed_cell


def test_json_has_public_keys_and_values():
    document = json.loads(format_json([make_result(make_cell(), make_cell("slow", speedup=0.5))], 1000))
    assert list(document) == ["run", "steps", "races", "overview"]
    (benchmark,) = document["races"]
    assert list(benchmark) == ["workload", "device", "batch_size", "precision", "mode", "advice", "cells"]
    assert list(benchmark["advice"]) == ["cold", "warm"]
    cold = benchmark["advice"]["cold"]
    assert list(cold) == ["sentence", "quickest", "too_close_to_call", "uncertain", "options"]
    assert [option["overtakes_after"] for option in cold["options"]] == [None, "never"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\tx", "\rx"])
def test_csv_escapes_formula_but_not_negative_number(text):
    table = pd.read_csv(io.StringIO(encode_csv(pd.DataFrame({text: [text], "number": [-1]}))))
    assert table.to_dict("records") == [{f"'{text}": f"'{text}", "number": -1}]


def test_stored_text_is_escaped_in_csv_and_markdown():
    benchmark = dataclasses.replace(BENCHMARK, workload='=HYPERLINK("x")')
    reason = "<img src=x> [a](http://b) *c* | d\r=1+1"
    results = [make_result(*(make_untimed_cell(name, benchmark=benchmark, reason=reason) for name in "abc"))]
    table = pd.read_csv(io.StringIO(format_csv(results, 1000)))
    assert list(table.workload) == [f"'{benchmark.workload}"] * 3
    html = MarkdownIt().enable("table").render(format_markdown(results, 1000))
    assert "&lt;img src=x&gt; [a](http://b) *c* | d =1+1" in html
    assert html.count("<tr>") == 2 * 4  # the ranking and the overview


def test_each_format_has_test_loss():
    results = [make_result(make_cell(test_loss=1.25), make_untimed_cell("other"))]
    (benchmark,) = json.loads(format_json(results, 1000))["races"]
    assert [cell["test_loss"] for cell in benchmark["cells"]] == [1.25, None]
    assert pd.read_csv(io.StringIO(format_csv(results, 1000))).test_loss[0] == 1.25
    assert "| test loss |" in format_markdown(results, 1000)
    assert "| 1.25 |" in format_markdown(results, 1000)
    assert "test loss" not in format_markdown([make_result(make_cell())], 1000)
