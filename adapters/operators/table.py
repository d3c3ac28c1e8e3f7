"""The complete operator table, and the lookup of its entries."""

import inspect
from collections.abc import Collection

from .layers import Layers
from .pools import Pools

# Entries that return None in place of ATen's later results, such as a pool's indices.
FIRST_RESULT_ONLY = ("max_pool2d_with_indices", "max_pool3d_with_indices", "native_dropout")
# An argument that the graph adds to a call which indexes: the size of each indexed dimension. It is for
# graph_validator.py, and is not passed to the entry.
INDEX_SIZES = "index_sizes"


class OperatorTable(Layers, Pools):
    """A framework supplies the abstract methods, and overrides any entry that it has a better call for."""


def has_entry(name: str, arguments: Collection[str]) -> bool:
    """Return whether the entry `name` exists and accepts exactly these `arguments`."""
    keywords = dict.fromkeys(set(arguments) - {INDEX_SIZES})
    try:
        inspect.signature(getattr(OperatorTable, name)).bind(None, **keywords)
    except (AttributeError, TypeError):
        return False
    return True
