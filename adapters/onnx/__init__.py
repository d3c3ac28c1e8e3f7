"""PyTorch's ONNX exporter. ONNX Runtime has no build for its Python, so it has a separate environment."""
