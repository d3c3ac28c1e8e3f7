"""Trains the model of this directory, and saves its weights. See README.md."""

from pathlib import Path

from stepbench_adapters.standalone.options import parse_options
from stepbench_adapters.torch.live.step import CompiledStep
from stepbench_adapters.torch.standalone.session import open_session
from torch import Tensor, nn

DIRECTORY = Path(__file__).resolve().parent


def compute_loss(objective: nn.Module, batch: list[Tensor]) -> Tensor:
    """`objective` is the workload's model with its loss, and `batch` has the tensors of a micro-batch."""
    loss: Tensor = objective(*batch)[0]
    return loss


def main() -> None:
    # The session creates the workload's objects. However the block ends, it saves weights and a checkpoint.
    with open_session(DIRECTORY, parse_options(__doc__)) as session:
        components = session.components
        max_grad_norm = session.step_options.max_grad_norm
        step = CompiledStep(
            DIRECTORY, components.objective, components.optimizers, compute_loss, max_grad_norm
        )

        def run_step(micro_batches: list[list[Tensor]]) -> Tensor:
            """Recent steps may be repeated, to recover the last good state. So log in the loop below."""
            loss = step(*micro_batches)
            for scheduler in components.schedulers:
                scheduler.step()
            return loss

        for step_number, _loss in session.run_steps(step, run_step):
            # Your logging goes here. Reading the loss or the weights waits for the device.
            if session.evaluations.is_due(step_number):
                session.report_held_out_loss()
            if session.checkpoints.is_due(step_number):
                session.save_checkpoint()
        session.report_held_out_loss()


if __name__ == "__main__":
    main()
