"""ONNX Runtime. It has no torch, so the model arrives as the file that ../onnx/ exports."""
