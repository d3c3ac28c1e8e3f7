"""Operators that a compiled step calls on a CPU, made of library calls and of loops from Inductor."""
