"""Prints, as JSON, the statistics of dropout's samples and the outcomes of selections by measurement."""

import json
import os
import time

import torch

from adapters.torch.kernels import selection
from adapters.torch.passes.cpu.dropout import sample_uniform

SAMPLE_COUNT = 2**18


def measure_samples():
    """Each deviation is in standard errors."""
    torch.manual_seed(0)
    first, second = (sample_uniform([SAMPLE_COUNT]).double() for _ in range(2))
    torch.manual_seed(0)
    pairs = [(first, first.roll(lag)) for lag in (1, 2, 3, 8, 64, 256, 768, 4096, 65536)] + [(first, second)]
    correlations = torch.stack([torch.corrcoef(torch.stack(pair))[0, 1] for pair in pairs])
    expected_count = SAMPLE_COUNT / 64
    return {
        "max_correlation": correlations.abs().max().item() * SAMPLE_COUNT**0.5,
        "max_bin_deviation": (first.histc(64, 0, 1) - expected_count).abs().max().item()
        / expected_count**0.5,
        "is_in_unit_interval": bool(first.min() >= 0 and first.max() < 1),
        "follows_seed": first.equal(sample_uniform([SAMPLE_COUNT]).double()),
    }


def select_by_delay(delays_s, size=4):
    candidates = {name: lambda _, delay_s=delay_s: time.sleep(delay_s) for name, delay_s in delays_s.items()}
    return selection.select_fastest("sleep", candidates, torch.empty(size))


def observe_selections():
    other_is_faster, default_is_faster = {"default": 0.03, "other": 0}, {"default": 0, "other": 0.03}
    outcomes = {"first": select_by_delay(other_is_faster), "repeated": select_by_delay(default_is_faster)}
    outcomes["other_shape"] = select_by_delay(default_is_faster, size=5)
    torch.set_num_threads(torch.get_num_threads() + 1)
    outcomes["other_thread_count"] = select_by_delay(default_is_faster)
    os.environ[selection.DIRECTORY_VARIABLE] = f"{__file__}/not-a-directory"
    outcomes["unwritable_first"] = select_by_delay(other_is_faster)
    outcomes["unwritable_repeated"] = select_by_delay(default_is_faster)
    return outcomes


if __name__ == "__main__":
    print(json.dumps({"samples": measure_samples(), "selections": observe_selections()}))
