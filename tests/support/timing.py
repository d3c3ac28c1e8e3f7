"""Starts workers for the benchmarks in tests/benchmarks, without verifying them."""

from adapters.errors import CellError


def start_worker(builder, cell, process_index, stack):
    """Return a warm worker as a `Participant`. Process 0 compiles, and later ones find its caches."""
    if process_index == 0:
        result = builder.build_cold(cell.backend, cell.context, stack)
    else:
        result = builder.build_warm(cell.backend, cell.context, process_index, stack)
    if isinstance(result.outcome, CellError):
        raise result.outcome
    return result.outcome


def time_block_ms(participant, request):
    """Send the `TimeBlock` `request`, and return the milliseconds per step."""
    step_count = request.call_count * participant.calibration.steps_per_call
    return 1000 * participant.worker.send(request).seconds / step_count
