"""The structure of a training step and of its inputs, on the tensors of any framework."""
