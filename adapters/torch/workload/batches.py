"""Splits whatever a workload's `data()` or `test_data()` returns into float32 batches."""

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, default_collate

from ...errors import BadWorkload, summarize_error
from ...step.batch_signature import BatchSignature
from ...step.batch_tree import ARRAY, TENSOR, Node, describe_varying_value, find_tree_difference, flatten_tree
from .entry_points import get_entry_point
from .loader import get_workload_module

Batch = list[torch.Tensor]
SignedBatch = tuple[Batch, BatchSignature]
BatchFilter = Callable[[SignedBatch], bool]

# The values of `source`, which names the workload's function in messages.
TRAINING_SOURCE = "data()"
TEST_SOURCE = "test_data()"
MAX_READ_BYTES = 256 * 2**20
NARROW_INTEGER_DTYPES = (torch.int8, torch.int16, torch.int32)


def read_batches(
    data: Any,
    source: str,
    batch_size: int,
    *,
    min_count: int,
    max_count: int,
    expected: BatchSignature | None = None,
) -> tuple[list[Batch], BatchSignature]:
    """Return the first `max_count` batches, of which the last may be short, and their signature."""
    batches = take_batches(iterate_batches(data, source, batch_size, expected), min_count, max_count)
    if not batches:
        raise BadWorkload(f"{source} has no examples")
    signature = batches[0][1]
    if signature.tree:
        signature = replace(signature, tree=signature.tree.omit_values(find_varying_values(batches)))
    return [batch for batch, _ in batches], signature


def take_batches(batches: Iterator[SignedBatch], min_count: int, max_count: int) -> list[SignedBatch]:
    """Return the next `max_count` batches. After `min_count` batches, stop at `MAX_READ_BYTES`."""
    taken: list[SignedBatch] = []
    byte_count = 0
    while len(taken) < min_count or (len(taken) < max_count and byte_count < MAX_READ_BYTES):
        if not (signed_batch := next(batches, None)):
            break
        taken.append(signed_batch)
        byte_count += count_bytes(signed_batch[0])
    return taken


def find_varying_values(batches: list[SignedBatch]) -> list[str]:
    """Return the paths of the non-tensor leaves that differ between `batches`, or that cannot be compared."""
    values = [signature.tree.list_values() for _, signature in batches if signature.tree]
    return [
        nodes[0].path
        for nodes in zip(*values, strict=True)
        if any(node.literal is None or node.literal != nodes[0].literal for node in nodes)
    ]


def iterate_batches(
    data: Any,
    source: str,
    batch_size: int,
    expected: BatchSignature | None = None,
    drop_last: bool = False,
    accepts_short_batch: BatchFilter | None = None,
) -> Iterator[SignedBatch]:
    """Yield micro-batches, which may differ in shape. `drop_last` omits a short last one.

    `accepts_short_batch` decides that for each, and `expected` is the signature of the prepared batches.
    """
    if is_collated(data):
        batches = iterate_groups(_create_loader(data, source, batch_size, drop_last), source)
    elif expected and expected.is_prebatched and not is_in_memory(data):
        batches = iterate_groups(data, source)
        batches = drop_short_batch(batches) if drop_last else batches
    else:
        groups = [data] if is_in_memory(data) or not isinstance(data, Iterable) else data
        columns = (split_columns(group, source, is_in_memory(data)) for group in groups)
        batches = cut_batches(columns, source, batch_size, drop_last)
    if accepts_short_batch:
        batches = filter_short_batch(batches, accepts_short_batch)
    for batch, signature in batches:
        if expected and source == TRAINING_SOURCE:
            validate_batch(expected, signature)
        yield batch, signature


def iterate_groups(groups: Iterable[Any], source: str) -> Iterator[SignedBatch]:
    """Yield each of `groups` as one batch."""
    first_group = None
    for group in groups:
        columns, signature = split_columns(group, source)
        batch = convert_columns(columns, signature, source)
        first_group = first_group or (batch, signature)
        validate_types(first_group, (batch, signature), source)
        yield batch, signature


def drop_short_batch(batches: Iterator[SignedBatch]) -> Iterator[SignedBatch]:
    """Omit the last batch if all others have one row count, and it has fewer rows."""
    row_counts: set[int] = set()
    current = next(batches, None)
    while current:
        row_count = count_rows(current[0]) or 0
        if len(row_counts) == 1 and 0 < row_count < min(row_counts):
            if not (following := next(batches, None)):
                return
            yield current
            current = following
        else:
            yield current
            current = next(batches, None)
        row_counts.add(row_count)


def filter_short_batch(batches: Iterator[SignedBatch], accepts: BatchFilter) -> Iterator[SignedBatch]:
    """Omit a last batch with a tensor that is shorter than in all others, unless `accepts` returns true."""
    min_lengths: list[int] = []
    current = next(batches, None)
    while current:
        lengths = [len(tensor) if tensor.ndim else 0 for tensor in current[0]]
        is_short = any(map(operator.lt, lengths, min_lengths))
        min_lengths = list(map(min, lengths, min_lengths or lengths))
        following = next(batches, None) if is_short else None
        if following or not is_short or accepts(current):
            yield current
        current = following if is_short else next(batches, None)


def cut_batches(
    groups: Iterable[tuple[list[Any], BatchSignature]], source: str, batch_size: int, drop_last: bool
) -> Iterator[SignedBatch]:
    """Slice and join the rows of `groups`, which have any length, into batches of `batch_size` rows."""
    slices: list[Batch] = []
    first_slice = None
    for columns, signature in groups:
        row_count = count_rows(columns)
        if row_count is None:
            shapes = {signature.get_column_name(index): np.shape(part) for index, part in enumerate(columns)}
            raise BadWorkload(
                f"{source} cannot be cut into batches of {batch_size}, since its tensors differ in length: "
                f"{', '.join(f'{name} is {tuple(shape)}' for name, shape in shapes.items())}. "
                "Return a DataLoader, or yield whole batches"
            )
        if signature.tree and (slices or row_count != batch_size):
            signature = replace(signature, tree=signature.tree.map_values(_invalidate_sequence))
        start = 0
        while start < row_count:
            end = start + batch_size - sum(len(tensors[0]) for tensors in slices)
            rows = [convert_to_tensor(column[start:end], source) for column in columns]
            first_slice = first_slice or (concatenate_slices([rows], signature), signature)
            if not start:
                validate_types(first_slice, (concatenate_slices([rows], signature), signature), source)
            if slices and get_example_shapes(rows) != get_example_shapes(slices[0]):
                if source == TRAINING_SOURCE:
                    raise BadWorkload(describe_ragged_batches(slices[0], rows, batch_size))
                yield concatenate_slices(slices, signature), signature
                slices = []
                continue
            slices.append(rows)
            if end <= row_count:
                yield concatenate_slices(slices, signature), signature
                slices = []
            start = end
    if slices and not drop_last:
        yield concatenate_slices(slices, signature), signature


def _invalidate_sequence(node: Node) -> Node:
    """A list beside the tensors has an element for each row, and so differs between their slices."""
    return replace(node, literal=None) if isinstance(node.value, list | tuple) else node


def describe_ragged_batches(batch: Batch, other_batch: Batch, batch_size: int) -> str:
    return (
        f"the batches of {TRAINING_SOURCE} cannot be cut again to a batch size of {batch_size}, since their "
        f"examples differ in shape: {get_example_shapes(batch)} and {get_example_shapes(other_batch)}. "
        "Return a DataLoader with a batch_size and a collate_fn, or leave the batch size unset"
    )


def get_example_shapes(batch: Batch) -> list[tuple[int, ...]]:
    return [tuple(tensor.shape[1:]) for tensor in batch]


def count_rows(columns: list[Any]) -> int | None:
    """Return the length of `columns`, or None if they have no common first dimension."""
    lengths = {len(column) if getattr(column, "ndim", 1) else None for column in columns}
    return lengths.pop() if len(lengths) == 1 else None


def is_in_memory(data: Any) -> bool:
    """Return whether `data` holds all examples at once."""
    return isinstance(data, tuple | list | Mapping | np.ndarray) or torch.is_tensor(data)


def is_map_style(data: Any) -> bool:
    """Return whether the examples of `data` are read by index, and so in any order."""
    return hasattr(data, "__getitem__") and not isinstance(data, IterableDataset)


def is_collated(data: Any) -> bool:
    """Return whether a DataLoader can build batches of any size from the examples of `data`."""
    if isinstance(data, DataLoader):
        return type(data.batch_sampler) is BatchSampler
    return isinstance(data, IterableDataset) or (is_map_style(data) and not is_in_memory(data))


def has_collate_function(data: Any) -> bool:
    return isinstance(data, DataLoader) and data.collate_fn is not default_collate


def _create_loader(data: Any, source: str, batch_size: int, drop_last: bool) -> DataLoader[Any]:
    # The constructor of a subclass has other parameters, so the loader is copied.
    loader = copy.copy(data) if isinstance(data, DataLoader) else DataLoader(data)
    drop_last = drop_last or loader.batch_sampler.drop_last
    vars(loader).update(  # `DataLoader.__setattr__` rejects these after `__init__`
        batch_size=batch_size,
        drop_last=drop_last,
        batch_sampler=BatchSampler(loader.batch_sampler.sampler, batch_size, drop_last),
        _iterator=None,
    )
    if loader.collate_fn is default_collate and not loader.num_workers:
        loader.collate_fn = functools.partial(_collate_examples, source)
    return loader


def _collate_examples(source: str, examples: list[Any]) -> Any:
    try:
        return default_collate(examples)
    except RuntimeError as error:
        raise BadWorkload(
            f"the examples of {source} cannot be stacked into a batch ({summarize_error(error)}). "
            "Return a DataLoader with a collate_fn that pads them"
        ) from error


def validate_types(first: SignedBatch, other: SignedBatch, source: str) -> None:
    validate_structure(first[1], other[1], source)
    for column, tensors in enumerate(zip(first[0], other[0], strict=True)):
        expected, actual = (f"{tensor.dtype} of rank {tensor.ndim}" for tensor in tensors)
        if actual != expected:
            name = first[1].get_column_name(column)
            raise BadWorkload(f"{name} is {expected} in one batch of {source}, and {actual} in another")


def validate_structure(expected: BatchSignature, actual: BatchSignature, source: str) -> None:
    if expected.tree and actual.tree:
        difference = find_tree_difference(expected.tree, actual.tree)
    else:
        is_equal = replace(expected, is_prebatched=False) == actual
        difference = None if is_equal else "their inputs or targets differ in number or in keys"
    if difference:
        raise BadWorkload(f"the batches of {source} differ in structure: {difference}")


def validate_batch(expected: BatchSignature, actual: BatchSignature) -> None:
    """Validate the structure and the constants of a training batch."""
    validate_structure(expected, actual, TRAINING_SOURCE)
    if expected.tree and actual.tree:
        literals = {node.path: node.literal for node in actual.tree.list_values()}
        for node in expected.tree.list_values():
            if literals[node.path] != node.literal:
                raise BadWorkload(describe_varying_value(node.path))


def split_columns(
    group: Any, source: str, is_whole_dataset: bool = False
) -> tuple[list[Any], BatchSignature]:
    """Flatten `(inputs, targets)`, or any tree for `compute_loss`, into a list of tensors or arrays."""
    if not get_entry_point(get_workload_module(), "compute_loss"):
        return _split_pair(group, source)
    if (
        is_whole_dataset
        and isinstance(group, list)
        and len(group) > 2
        and isinstance(group[0], Mapping | tuple)
    ):
        raise BadWorkload(
            f"{source} returns a list of {len(group)} examples or batches. "
            "Return a DataLoader of the examples, or iter() of the batches"
        )
    columns, tree = flatten_tree(group, _get_column_kind if is_whole_dataset else get_tensor_kind)
    if not columns:
        raise BadWorkload(f"a batch of {source} must hold a tensor or an array, and it is {group!r:.60}")
    return columns, BatchSignature(len(columns), [], None, tree)


def get_tensor_kind(value: Any) -> str | None:
    if isinstance(value, np.ndarray | np.generic):
        return ARRAY if value.dtype.kind in "biuf" else None
    return TENSOR if torch.is_tensor(value) else None


def _get_column_kind(value: Any) -> str | None:
    """In a dataset that is held in memory, a list of numbers is a column too."""
    element = value
    while isinstance(element, list) and element:
        element = element[0]
    return TENSOR if element is not value and isinstance(element, int | float) else get_tensor_kind(value)


def _split_pair(group: Any, source: str) -> tuple[list[Any], BatchSignature]:
    if isinstance(group, tuple | list) and len(group) > 2 and all(hasattr(part, "ndim") for part in group):
        group = tuple(group[:-1]), group[-1]  # the layout of a TensorDataset with several inputs
    if not isinstance(group, tuple | list) or len(group) != 2:
        raise BadWorkload(f"{source} must return (inputs, targets), or a Dataset or DataLoader of such pairs")
    inputs, input_keywords = _flatten_columns(group[0])
    targets, target_keys = _flatten_columns(group[1])
    columns = inputs + targets
    ranks = (column.ndim if hasattr(column, "ndim") else np.ndim(column) for column in columns)
    if not (inputs and targets and all(ranks)):
        raise BadWorkload(
            f"the inputs and targets of {source} must be tensors or arrays, with one row per example"
        )
    lengths = [len(column) for column in columns]
    if len(set(lengths)) > 1:
        raise BadWorkload(f"the inputs and targets of {source} differ in length: {lengths}")
    return columns, BatchSignature(len(inputs), input_keywords or [], target_keys)


def _flatten_columns(value: Any) -> tuple[list[Any], list[str] | None]:
    """Return the columns of the inputs or the targets, and their keys: [] for a tuple, None for a column."""
    if isinstance(value, Mapping):
        return list(value.values()), list(value)
    if isinstance(value, tuple) or (isinstance(value, list) and value and getattr(value[0], "ndim", 0) > 0):
        return list(value), []
    return [value], None


def convert_columns(columns: list[Any], signature: BatchSignature, source: str) -> Batch:
    """Return a copy, since an iterator may write its next batch into the same tensors."""
    return concatenate_slices([[convert_to_tensor(column, source) for column in columns]], signature)


def convert_to_tensor(rows: Any, source: str) -> torch.Tensor:
    if torch.is_tensor(rows):
        return rows.detach().cpu()
    array = np.array(rows)
    if array.dtype.kind not in "biuf":
        raise BadWorkload(f"{source} must hold numbers, and it has {array.flat[:1].tolist()[0]!r:.40}")
    return torch.from_numpy(array)


def concatenate_slices(slices: list[Batch], signature: BatchSignature) -> Batch:
    batch = []
    for index, column in enumerate(zip(*slices, strict=True)):
        tensor = torch.cat(column) if column[0].ndim else column[0].clone()
        if tensor.is_floating_point():
            tensor = tensor.float()
        elif index >= signature.input_count and tensor.dtype in NARROW_INTEGER_DTYPES:
            tensor = tensor.long()  # NumPy labels are often int32, which PyTorch's losses reject
        batch.append(tensor.contiguous())
    return batch


def clone_batch(batch: Iterable[torch.Tensor]) -> Batch:
    return [tensor.clone() for tensor in batch]


def count_bytes(batch: Batch) -> int:
    return sum(tensor.nbytes for tensor in batch)
