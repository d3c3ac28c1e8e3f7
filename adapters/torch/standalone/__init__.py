"""The PyTorch side of `bench adopt` and of an adopted directory."""
