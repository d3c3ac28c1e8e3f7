"""The rules of verification, which `bench run` and `compile_step` share."""
