"""XLA's While around one traced step.

`loop_inputs` are the state, the stacked batches, and the number of steps to run.
"""

from collections.abc import Sequence

import torch
import torch_xla.core.xla_builder as xb
from torch import Tensor
from torch_xla import _XLAC
from torch_xla.experimental.fori_loop import while_loop
from torch_xla.experimental.scan import dynamic_slice, dynamic_update_slice, split

from ..backend import Program
from ..spec import Spec


def trace_training_loop(
    spec: Spec, step_inputs: list[Tensor], step_outputs: list[Tensor], loop_inputs: list[Tensor]
) -> list[Tensor]:
    """Repeat the trace from `step_inputs` to `step_outputs`, and return the new state and the losses.

    torch_xla 2.9's `while_loop` would permute the tensors that it carries.
    """
    changing_count = len(spec.changing_names)
    carried_count = len(spec.carried_names)
    context = _XLAC.lowering.LoweringContext("Step")
    context.set_name_string("step")
    context.build(list(step_outputs))
    step = xb.computation_from_module_proto("step", context.hlo())
    # The step's parameters come in the order of their first use, with its constants among them.
    parameters = context.device_parameter_id_tensor_mapping()
    indices = {context.tensor_parameter_id(tensor): index for index, tensor in enumerate(step_inputs)}
    constants = {key: tensor for key, tensor in parameters.items() if key not in indices}
    indices |= {key: len(step_inputs) + index for index, key in enumerate(constants)}

    def build_body(index: xb.Op, step_count: xb.Op, losses: xb.Op, *carried: xb.Op) -> Sequence[xb.Op]:
        state, batches, constant_ops = split(carried, carried_count, len(step_inputs) - carried_count)
        operands = [*state, *(dynamic_slice(batch, index) for batch in batches), *constant_ops]
        results = xb.Op.call(step, [operands[indices[key]] for key in sorted(parameters)])
        *new_state, loss = map(results.get_tuple_element, range(changing_count + 1))
        next_index = index + xb.Op.scalar(index.builder(), 1, dtype=xb.Type.S64)
        losses = dynamic_update_slice(losses, loss, index)
        return next_index, step_count, losses, *new_state, *carried[changing_count:]

    *tensors, step_count = loop_inputs
    first_index = torch.zeros_like(step_count)
    losses = _allocate_stack(step_outputs[-1], len(tensors[-1]))
    initial = [first_index, step_count, losses, *tensors, *constants.values()]
    builder = xb.create_builder("loop")
    operands = [xb.mkparam(builder, index, xb.tensor_shape(tensor)) for index, tensor in enumerate(initial)]
    loop = xb.Op.mkwhile(operands, lambda index, count, *_: index < count, build_body).build("loop")
    _, _, losses, *final = _XLAC._xla_user_computation("xla::loop", initial, loop)
    return [*final[:changing_count], losses]


def trace_inference_loop(
    forward: Program, constants: list[Tensor], step_outputs: list[Tensor], loop_inputs: list[Tensor]
) -> list[Tensor]:
    """Repeat `forward`, and return its stacked outputs.

    torch_xla 2.9's `while_loop` is correct only if the body first reads its arguments in their order. So all
    that the body only reads is passed as additional inputs, which `while_loop` itself orders.
    """
    *batches, step_count = loop_inputs

    def run_body(remaining: Tensor, *stacks: Tensor) -> Sequence[Tensor]:
        index = (remaining - 1).reshape(1)
        outputs = forward(*(batch.index_select(0, index).squeeze(0) for batch in batches))
        pairs = zip(stacks, outputs, strict=False)
        return remaining - 1, *(stack.index_copy(0, index, output[None]) for stack, output in pairs)

    stacks = [_allocate_stack(output, len(batches[0])) for output in step_outputs]
    carried = (step_count, *stacks)
    return while_loop(lambda remaining, *_: remaining > 0, run_body, carried, (*batches, *constants))[1:]


def _allocate_stack(result: Tensor, length: int) -> Tensor:
    return torch.zeros(length, *result.shape, dtype=result.dtype).to(result.device)
