"""PyTorch: its backends, the preparer and the reference, and the captured step that XLA and IREE share."""
