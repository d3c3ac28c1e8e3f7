"""What the `train.py` of an adopted directory runs."""
