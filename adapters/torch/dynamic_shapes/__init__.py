"""One program with symbolic sizes, for batches that differ in shape."""
