"""Passes that make Inductor's float32 code for a CPU faster."""
