"""Exports calls that PyTorch's ONNX exporter gets wrong, with and without the adapter's changes.

It writes `adapted/forward.onnx`, `stock/forward.onnx`, `inputs.npz`, `expected.npz` and `workarounds.json`.
"""

import json
import math
from pathlib import Path

import torch
import torch.nn.functional as F

from adapters.arrays import save_array_list, save_arrays
from adapters.job import BuildReport
from adapters.onnx.decompositions import COMPOSITIONS
from adapters.onnx.export import convert_program

torch.manual_seed(0)
VALUES = torch.tensor([-200, -30, -1, -1e-8, 0, 1e-8, 0.3, 1, 5.5, 100])
INTEGERS = torch.tensor([-7, -6, 0, 7, 2**40 + 1, -(2**60) - 1])
TOKENS = torch.randn(1, 2, 3, 4)
MASK = torch.tensor([[True, False, True], [False] * 3, [True] * 3])
INDEX = torch.tensor([1, 1, 2])
attend = F.scaled_dot_product_attention

# By name: a function and its arguments. The stock exporter writes each, and its result differs.
SILENT_CASES = {
    "small_addend": (lambda x: x / (x.abs() + 1e-12), VALUES),
    "factor_near_one": (lambda x: x * 1.000005 - x, VALUES),
    "consecutive_clamps": (lambda x: x.clamp(0, 1).clamp(2, 3), VALUES),
    "boolean_mask": (lambda x, mask: attend(x, x, x, mask), TOKENS, MASK),
    "additive_mask": (lambda x, mask: attend(x, x, x, torch.where(mask, 0, -math.inf)), TOKENS, MASK),
    "divisor_override": (lambda x: F.avg_pool2d(x, 2, divisor_override=3), TOKENS),
    "label_smoothing": (lambda x, index: F.cross_entropy(x[0, 0], index, label_smoothing=0.1), TOKENS, INDEX),
    "remainder": (lambda x: x % 0.1, VALUES),
    "float_floor_division": (lambda x: x // 0.1, VALUES),
    "integer_floor_division": (lambda x: x.div(3, rounding_mode="floor"), INTEGERS),
    "integer_truncation": (lambda x: x.div(-3, rounding_mode="trunc"), INTEGERS),
    "logsigmoid": (F.logsigmoid, VALUES[:-1]),
    "logaddexp": (lambda x: torch.logaddexp(x, x - 1), VALUES),
    "logcumsumexp": (lambda x: x.logcumsumexp(0), VALUES),
    "log1p": (torch.log1p, VALUES),
    "expm1": (torch.expm1, VALUES),
    "atan2": (lambda x: torch.atan2(x[:, None], x), VALUES),
    "scatter_mean": (lambda x, index: x.scatter_reduce(0, index, x[:3], "mean"), VALUES, INDEX),
}
# The stock exporter, or the runtime, raises an error on these.
REFUSED_CASES = {
    "attention_3d": (lambda x, mask: attend(x, x, x, mask), TOKENS[0], MASK),
    "soft_targets": (lambda x: F.cross_entropy(x, x.softmax(1)), TOKENS),
    "adaptive_pool_3d": (lambda x: F.adaptive_avg_pool3d(x, 2), TOKENS),
    "boolean_where": (lambda mask: torch.where(mask, mask.T, ~mask.T), MASK),
    "boolean_fill": (lambda mask: mask.masked_fill(mask.T, False), MASK),
}
CASES = SILENT_CASES | REFUSED_CASES


class Cases(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, *inputs):
        tensors = iter(inputs)
        return [function(*[next(tensors) for _ in example]) for function, *example in self.cases.values()]


def list_inputs(cases):
    return tuple(tensor.clone() for _, *example in cases.values() for tensor in example)


def export_cases(cases):
    return torch.export.export(Cases(cases).eval(), list_inputs(cases))


report = BuildReport()
programs = {
    "adapted": convert_program(export_cases(CASES), report),
    "stock": torch.onnx.export(export_cases(SILENT_CASES), verbose=False),
}
for name, program in programs.items():
    Path(name).mkdir()
    program.save(Path(name, "forward.onnx"))
inputs = list_inputs(CASES)
save_array_list("inputs.npz", map(torch.Tensor.numpy, inputs))
save_arrays("expected.npz", dict(zip(CASES, map(torch.Tensor.numpy, Cases(CASES)(*inputs)), strict=True)))
declared = {composition.workaround for composition in COMPOSITIONS.values()} - {""}
workarounds = {"recorded": sorted(report.workarounds), "declared": sorted(declared)}
Path("workarounds.json").write_text(json.dumps(workarounds))
