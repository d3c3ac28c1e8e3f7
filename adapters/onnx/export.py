"""Writes the forward pass as an `.onnx` file, with PyTorch's exporter."""

import contextlib
import json
import traceback
from collections.abc import Iterator

import torch
import torch.onnx._internal.exporter._compat  # imported here, the exporter counts as toolchain time
from onnxscript import ir, optimizer, rewriter
from onnxscript.rewriter.rules.common import fuse_batchnorm_into_gemm_rule
from torch.export import ExportedProgram
from torch.fx import Node
from torch.onnx._internal.exporter import _capture_strategies

from ..errors import Unsupported, summarize_error
from ..job import BuildReport, Job
from ..shapes.programs import supports_dynamic_shapes
from ..torch.dynamic_shapes.sizes import try_symbolic_sizes
from ..torch.forward import export_forward
from .decompositions import patch_decompositions

SUFFIX = ".onnx"
GUARD_KEY = "stepbench.shape_guard"  # in the model's metadata
STACK_TRACE_KEY = "pkg.torch.onnx.stack_trace"  # in a node's metadata


@supports_dynamic_shapes
def save_program(job: Job) -> None:
    with _convert_exporter_errors(), try_symbolic_sizes(job) as sizes:
        with _capture_strategies.patch_dynamic_shape_rnn_decompositions(sizes):  # or the length is fixed
            program = export_forward(job, sizes)
        onnx_program = convert_program(program, job.report)
        model = onnx_program.model
        if sizes:
            model.metadata_props[GUARD_KEY] = json.dumps(sizes.collect_portable_conditions())
    _move_locations_to_names(model)
    job.graphs["onnx.txt"] = model.__str__
    # Above 1.5 GB, the weights are written to `forward.onnx.data`, since a protobuf is limited to 2 GB.
    onnx_program.save(job.program_file(SUFFIX))


def convert_program(program: ExportedProgram, report: BuildReport) -> torch.onnx.ONNXProgram:
    with patch_decompositions(report):
        onnx_program = torch.onnx.export(program, optimize=False, verbose=False)
    _optimize_model(onnx_program.model)
    return onnx_program


def _optimize_model(model: ir.Model) -> None:
    """Run the exact part of the exporter's optimizer. ONNX Runtime applies further rewrites.

    The rest, in onnxscript 0.7, drops `+ 1e-8` and `* 1.000005`, and merges consecutive clamps wrongly.
    """
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    rewriter.rewrite(model, [fuse_batchnorm_into_gemm_rule])  # it also removes unused nodes
    ir.passes.common.DeduplicateInitializersPass()(model)
    # Each output needs a separate value, since a binding fills only one of two outputs with the same name.
    ir.passes.common.OutputFixPass()(model)
    ir.passes.common.NameFixPass()(model)


@contextlib.contextmanager
def _convert_exporter_errors() -> Iterator[None]:
    """The exporter's errors have the node that failed only in the variables of their frames."""
    try:
        yield
    except torch.onnx.errors.OnnxExporterError as error:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        frames = [frame for cause in causes for frame, _ in traceback.walk_tb(cause.__traceback__)]
        nodes = [value for frame in frames for value in frame.f_locals.values() if isinstance(value, Node)]
        subject = f"{nodes[0].target} at {nodes[0].stack_trace}" if nodes else "the forward pass"
        summary = summarize_error(causes[-1])
        raise Unsupported(f"PyTorch's ONNX exporter cannot convert {subject} ({summary})") from error


def _move_locations_to_names(model: ir.Model) -> None:
    """The runtime's errors and its profile identify a node by its name."""
    for node in model.graph.all_nodes():
        if location := node.metadata_props.get(STACK_TRACE_KEY):
            node.name = f"{node.name} at {location}"
        node.metadata_props.clear()
