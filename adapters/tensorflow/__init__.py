"""TensorFlow. It has no torch, so the model arrives as an exported graph (see operators.py)."""
