"""TorchScript, on a torch release that has the public `torch.jit` API."""
