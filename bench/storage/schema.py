"""The columns of each parquet file of a run, derived from the fields of its record type."""

import dataclasses
import types
import typing
from typing import Any, Literal

import pyarrow as pa

from bench.storage.keys import BENCHMARK_COLUMNS
from bench.storage.records import (
    COLUMN_NAME,
    CellRecord,
    CheckRecord,
    CurveRecord,
    PairRecord,
    Record,
    SampleRecord,
)

VERSION = 1

TableName = Literal["cells", "samples", "curves", "pairs", "checks"]
RECORD_TYPES: dict[TableName, type[Record]] = {
    "cells": CellRecord,
    "samples": SampleRecord,
    "curves": CurveRecord,
    "pairs": PairRecord,
    "checks": CheckRecord,
}
# A run with a null in one of these columns is damaged.
NON_NULL_COLUMNS = {*BENCHMARK_COLUMNS, "backend", "status", "reason", "workarounds", "folder"}
NON_NULL_COLUMNS.remove("batch_size")

_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    tuple[str, ...]: pa.string(),
    dict[str, str]: pa.string(),
    dict[str, Any]: pa.string(),
    dict[str, float]: pa.string(),
    dict[str, tuple[float, float]]: pa.string(),
}


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    attribute: str  # the dotted path from a record to the value
    value_type: Any  # the attribute's annotation, without `| None`
    is_optional: bool = False

    @property
    def arrow_type(self) -> pa.DataType:
        return _ARROW_TYPES[self.value_type]


KEY_COLUMNS = [
    Column("workload", "key.benchmark.workload", str),
    Column("backend", "key.backend", str),
    Column("device", "key.benchmark.device", str),
    Column("batch_size", "key.benchmark.batch_size", int),
    Column("precision", "key.benchmark.precision", str),
    Column("mode", "key.benchmark.mode", str),
]


def _derive_value_columns(record_type: type[Record]) -> list[Column]:
    return [
        Column(
            field.metadata.get(COLUMN_NAME, field.name),
            field.name,
            _remove_none(field.type),
            is_optional=isinstance(field.type, types.UnionType),
        )
        for field in dataclasses.fields(record_type)
        if field.name != "key"
    ]


def _remove_none(annotation: Any) -> Any:
    if not isinstance(annotation, types.UnionType):
        return annotation
    (value_type,) = set(typing.get_args(annotation)) - {types.NoneType}
    return value_type


VALUE_COLUMNS = {record_type: _derive_value_columns(record_type) for record_type in RECORD_TYPES.values()}


def build_schema(record_type: type[Record]) -> pa.Schema:
    columns = KEY_COLUMNS + VALUE_COLUMNS[record_type]
    return pa.schema([(column.name, column.arrow_type) for column in columns])


TABLES = {name: build_schema(record_type) for name, record_type in RECORD_TYPES.items()}
