"""Writes the forward pass as an IR file, with OpenVINO's converter."""

import json
import re

import torch
import torch._dynamo  # torch.export needs it; imported here, it counts as toolchain time
from torch.export import ExportedProgram
from torch.fx import GraphModule

from ..errors import Unsupported
from ..job import Job
from ..shapes.programs import NeedsStaticShapes, supports_dynamic_shapes
from ..torch.dynamic_shapes.sizes import try_symbolic_sizes
from ..torch.forward import export_forward
from .blockers import describe_nodes, refuse_inexact_integers, refuse_mistranslated_calls
from .decompositions import create_decompositions
from .library import ov
from .runtime import GUARD_KEY, SUFFIX

from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder  # isort: skip  # after `.library`


@supports_dynamic_shapes
def save_program(job: Job) -> None:
    with try_symbolic_sizes(job) as sizes:
        program = export_forward(job, sizes).run_decompositions(create_decompositions(job.report))
        module = _create_module(program)
        refuse_mistranslated_calls(module)
        refuse_inexact_integers(job, module)
        try:
            model = convert_module(module)
        except Unsupported as error:
            if sizes:
                raise NeedsStaticShapes(str(error)) from error
            raise
        model.set_rt_info(json.dumps(sizes.collect_portable_conditions() if sizes else []), GUARD_KEY)
    ov.save_model(model, job.program_file(SUFFIX), compress_to_fp16=False)
    job.graphs["ir.xml"] = job.program_file(SUFFIX).read_text


def _create_module(program: ExportedProgram) -> GraphModule:
    """Return the graph with its weights as attributes, and without its writes to the caller's inputs."""
    module = program.module(check_guards=False)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if node.args[0].op == "placeholder":
            module.graph.erase_node(node)
    module.recompile()
    return module


def convert_module(module: GraphModule) -> ov.Model:
    try:
        # Given an `ExportedProgram` in place of a decoder, it makes every dimension dynamic.
        model = ov.convert_model(TorchFXPythonDecoder(module))
    except (ov.frontend.OpConversionFailure, RuntimeError) as error:
        names = set(re.findall(r"[\w.]+", str(error).rpartition("Summary:")[2]))
        nodes = [node for node in module.graph.nodes if node.op == "call_function"]
        failed_calls = describe_nodes((str(node.target), node) for node in nodes if str(node.target) in names)
        raise Unsupported(f"OpenVINO cannot convert {failed_calls or 'the forward pass'}") from error
    return _restore_unused_inputs(model, module)


def _restore_unused_inputs(model: ov.Model, module: GraphModule) -> ov.Model:
    """The converter drops an input that no output depends on, which would shift the later ones."""
    parameters = []
    used_parameters = {parameter.get_friendly_name(): parameter for parameter in model.get_parameters()}
    for node in module.graph.find_nodes(op="placeholder"):
        if node.name in used_parameters:
            parameters.append(used_parameters[node.name])
        else:
            example = node.meta["val"]
            dtype = TorchFXPythonDecoder.get_found_dtype(node).value
            parameters.append(ov.opset13.parameter([-1] * example.ndim, dtype, name=node.name))
    return ov.Model(model.get_results(), parameters, "forward")
