"""The code that runs inside a framework's environment: Python 3.10 or later, NumPy 1.26 or later.

Imports within this package are relative, because a worker loads it as `stepbench_adapters` (see
worker/launch.py).
"""
