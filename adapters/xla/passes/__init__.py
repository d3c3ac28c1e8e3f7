"""The passes that only torch_xla needs. torch/passes/registry.py lists them."""
