"""The operator table, through which a framework without torch runs the exported graph.

An entry is a method named after an ATen operator, with ATen's names for its arguments; `self` and `input`
are `x`. An optional argument is passed only if it differs from ATen's default, so an entry rejects every
option that its signature does not name. PyTorch decomposes a rejected call, if it can.

The operands of arithmetic all have one dtype, since the graph casts them. Methods with a leading underscore
are not entries. table.py combines the classes.
"""
