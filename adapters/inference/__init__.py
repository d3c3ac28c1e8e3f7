"""What a directory from `bench adopt --mode infer` runs. It needs only NumPy and the backend's runtime."""
