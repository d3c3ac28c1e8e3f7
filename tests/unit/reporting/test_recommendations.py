"""The wording of recommendations, and the `bench adopt` command in them."""

import dataclasses

import pytest

from bench.analysis.recommendations import Start, recommend_backend
from bench.environments.workload_file import read_workload
from bench.reporting.recommendations import (
    format_conditions,
    format_recommendation,
    format_recommended_command,
    format_summary,
)
from support.factories.records import BENCHMARK, RUN_ID, make_cell, make_result


def create_cell(backend, speedup, cold_s, **fields):
    startup = {"compile_s": cold_s * 0.75, "toolchain_s": cold_s * 0.25, "warm_start_s": cold_s / 10}
    return make_cell(backend, speedup=speedup, baseline="base", **startup, **fields)


def create_result(*cells, **baseline_fields):
    """Add a baseline that starts in 2 s and takes 10 ms per step."""
    return make_result(create_cell("base", 1, 2, **baseline_fields), *cells)


def format_sentence(result, steps, start=Start.COLD):
    return format_recommendation(recommend_backend(result, steps, start))


def format_last_line(workload="xor", mode="train", **fields):
    benchmark = dataclasses.replace(BENCHMARK, workload=workload, mode=mode)
    result = create_result(create_cell("quick", 2, 1, benchmark=benchmark, **fields), benchmark=benchmark)
    return format_summary(result, 10**6)[-1]


def test_sentence_depends_on_steps_and_start():
    result = create_result(create_cell("quick", 2, 12), create_cell("quickest", 4, 102))
    assert "stay on base: 3.00 s in all. No other backend ends as soon." in format_sentence(result, 100)
    assert format_sentence(result, 10_000) == (
        "For 10,000 steps from a cold start, use quick: 62.0 s in all, "
        "which saves 40.0 s (39%) of base's 102 s."
    )
    assert "use quickest: 35.2 s" in format_sentence(result, 10_000, Start.WARM)
    assert "use quickest: 43.4 min" in format_sentence(result, 1_000_000)


def test_tie_with_baseline_has_no_command():
    result = create_result(create_cell("quick", 2, 12))
    expected = "too close to call between quick (22.5 s) and base (23.0 s). Leaving base is not"
    assert expected in format_sentence(result, 2100)
    assert format_recommended_command(result, recommend_backend(result, 2100, Start.COLD)) is None


def test_tie_list_skips_no_quicker_backend():
    wide = {"speedup_low": 1.0, "speedup_high": 9.0}
    result = create_result(create_cell("a", 4, 1), create_cell("b", 3, 1), create_cell("c", 2, 1, **wide))
    sentence = format_sentence(result, 10**6)
    assert "use a: " in sentence
    assert sentence.endswith("Further behind, but too uncertain to rule out: c.")


def test_uncertain_baseline_has_no_command():
    result = create_result(create_cell("a", 4, 1), create_cell("b", 3, 1), speedup_high=9.0)
    assert format_sentence(result, 10**6).endswith(
        "rule out: base. Leaving base is not sure to save any time."
    )
    assert format_recommended_command(result, recommend_backend(result, 10**6, Start.COLD)) is None


def test_tie_of_five_backends_names_three():
    result = create_result(*(create_cell(backend, 2, 1) for backend in "abcde"))
    assert "c (51.0 s) and 2 more. The first saves 51.0 s (50%)" in format_sentence(result, 10_000)


def test_mismatch_is_not_recommended():
    result = create_result(create_cell("wrong", 9, 1, status="mismatch"), create_cell("right", 2, 1))
    assert "use right" in format_sentence(result, 10**6)
    result = create_result(create_cell("slow", 0.5, 2), status="mismatch")
    assert "takes 10.0 s longer than base, which is not verified" in format_sentence(result, 1000)


@pytest.mark.parametrize(
    ("fields", "baseline_fields", "cause"),
    [
        ({"noisy": True}, {}, "the machine was busy"),
        ({"speedup_low": None}, {}, "quick has not been timed in enough processes"),
        ({"status": "failed"}, {"status": "failed"}, "no backend is verified"),
        ({}, {"step_ms": None}, "the baseline, base, was not timed"),
    ],
)
def test_summary_without_recommendation_has_cause_and_command(fields, baseline_fields, cause):
    result = create_result(create_cell("quick", 2, 1, **fields), **baseline_fields)
    sentence, remedy = format_summary(result, 10)
    assert sentence == f"No recommendation: {cause}."
    assert remedy.endswith(" run ./xor.py --device=cpu --threads=2 --seed=0 --resume")


def test_summary_lists_break_even_points_and_workarounds():
    result = create_result(
        create_cell("quick", 3, 12, workarounds=("BatchNorm: composed", "Convolution: rewritten")),
        create_cell("ready", 2, 1),
        create_cell("slow", 0.5, 1),
        create_cell("equal", 1.001, 9),
    )
    assert format_summary(result, 10**6)[2:-1] == [
        "Steps to overtake base, cold / warm: quick 1,500 / 150, ready at once / at once.",
        "Too close to call against base: equal.",
        "Never overtaking base: slow.",
        "quick needs 2 workarounds: BatchNorm, Convolution.",
    ]


def test_conditions_name_versions_of_best_backend_and_baseline():
    result = create_result(
        create_cell("quick", 2, 1, versions={"jax": "1"}),
        create_cell("slow", 0.5, 1, versions={"iree": "3"}),
        versions={"torch": "2"},
    )
    conditions = format_conditions(result, recommend_backend(result, 10**6, Start.COLD))
    assert "16 GB, with jax 1, torch 2. " in conditions


def test_command_is_quoted_and_has_stored_options():
    line = format_last_line(workload="a b; rm", flags={"pin": "jax=0.9", "cpu_wheels": True})
    assert "bench adopt './a b; rm.py' quick --device=cpu --batch-size=4 --threads=2 " in line
    assert line.endswith(f"--run={RUN_ID} --pin=jax=0.9 --cpu-wheels -o adopted")


def test_command_names_built_in_workload_only_if_hash_matches():
    assert "adopt ./xor.py " in format_last_line(workload_hash="other")
    assert "adopt xor " in format_last_line(workload_hash=read_workload("xor").hash)


def test_command_has_mode_only_in_inference():
    assert " quick --mode=infer " in format_last_line(mode="infer")
    assert "--mode" not in format_last_line(mode="train")
