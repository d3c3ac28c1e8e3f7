"""Converts records to Arrow tables and back."""

import json
import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd
import pyarrow as pa

from bench.errors import UsageError
from bench.storage import schema
from bench.storage.keys import BENCHMARK_COLUMNS, BenchmarkKey, CellKey
from bench.storage.records import CellRecord, PairRecord, Record
from bench.storage.schema import Column

type Converters = dict[Any, Callable[[Any], object]]

# In these tables NaN means "not measured", as null does. In the others it is a result, such as a loss.
_NAN_IS_NULL = (CellRecord, PairRecord)


def encode_records[R: Record](record_type: type[R], records: Sequence[R]) -> pa.Table:
    columns = schema.KEY_COLUMNS + schema.VALUE_COLUMNS[record_type]
    arrays = [pa.array(_encode_column(column, records), column.arrow_type) for column in columns]
    return pa.Table.from_arrays(arrays, names=[column.name for column in columns])


def decode_records[R: Record](record_type: type[R], table: pa.Table) -> list[R]:
    """Return the rows of `table`. A field whose column `table` lacks gets its default."""
    stored_names = set(table.column_names)
    values_by_field = {
        column.attribute: _decode_column(column, table, is_nan_null=record_type in _NAN_IS_NULL)
        for column in schema.VALUE_COLUMNS[record_type]
        if column.name in stored_names
    }
    rows = zip(_decode_keys(table), *values_by_field.values(), strict=True)
    return [record_type(key, **dict(zip(values_by_field, values, strict=True))) for key, *values in rows]


def decode_cell_frame(frame: pd.DataFrame) -> list[CellRecord]:
    """Return the rows of a frame that has some or all of the columns of the cells table."""
    arrays = {
        column.name: pa.array(frame[column.name], column.type, from_pandas=True)
        for column in schema.TABLES["cells"]
        if column.name in frame
    }
    return decode_records(CellRecord, pa.table(arrays))


def decode_json_object(text: str, convert: Callable[[Any], Any] = lambda value: value) -> dict[str, Any]:
    try:
        return {name: convert(value) for name, value in json.loads(text).items()}
    except (TypeError, ValueError, AttributeError) as error:
        raise UsageError(
            f"a run is damaged: {text!r:.60} is not a JSON object of its column's type"
        ) from error


def decode_string_mapping(text: str) -> dict[str, str]:
    return decode_json_object(text, str)


def _convert_range(bounds: Any) -> tuple[float, float]:
    low, high = bounds
    return float(low), float(high)


def _encode_lines(lines: tuple[str, ...]) -> str:
    if isinstance(lines, str):  # `join` would store one character per line
        raise TypeError(f"expected a tuple of lines, not the string {lines!r}")
    return "\n".join(lines)


def _decode_lines(text: str) -> tuple[str, ...]:
    return tuple(text.splitlines())


# By the type of the field. Values of other types are stored unchanged.
_ENCODERS: Converters = {
    tuple[str, ...]: _encode_lines,
    dict[str, str]: json.dumps,
    dict[str, Any]: json.dumps,
    dict[str, float]: json.dumps,
    dict[str, tuple[float, float]]: json.dumps,
}
_DECODERS: Converters = {
    tuple[str, ...]: _decode_lines,
    dict[str, str]: decode_string_mapping,
    dict[str, Any]: decode_json_object,
    dict[str, float]: lambda text: decode_json_object(text, float),
    dict[str, tuple[float, float]]: lambda text: decode_json_object(text, _convert_range),
}


def _encode_column(column: Column, records: Sequence[Record]) -> list[Any]:
    return _convert_values(column, _ENCODERS, list(map(attrgetter(column.attribute), records)))


def _decode_column(column: Column, table: pa.Table, *, is_nan_null: bool) -> list[Any]:
    values = table[column.name].to_pylist()
    if column.value_type is float and is_nan_null:
        return [None if value is None or math.isnan(value) else value for value in values]
    return _convert_values(column, _DECODERS, values)


def _convert_values(column: Column, converters: Converters, values: list[Any]) -> list[Any]:
    convert = converters.get(column.value_type)
    if convert is None:
        return values
    return [None if value is None and column.is_optional else convert(value) for value in values]


def _decode_keys(table: pa.Table) -> list[CellKey]:
    """Return the key of each row. The rows of one cell share an object, since there can be thousands."""
    rows = list(zip(*(table[name].to_pylist() for name in [*BENCHMARK_COLUMNS, "backend"]), strict=True))
    keys = {row: CellKey(BenchmarkKey(*row[:-1]), backend=row[-1]) for row in set(rows)}
    return [keys[row] for row in rows]
