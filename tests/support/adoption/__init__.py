"""Shared code for the tests of `bench adopt` and `compile_step`."""
