"""Named rewrites that are applied while a step is traced or compiled. registry.py lists them."""
