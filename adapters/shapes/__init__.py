"""Steps whose batches differ in shape, as they do with dynamic padding."""
