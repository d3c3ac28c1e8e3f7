"""The schema is derived from the records, so these tests fail if a field's name, type or position changes."""

import dataclasses

import pyarrow.parquet as pq
import pytest

from bench.storage import migrations, schema
from bench.storage.encoding import encode_records
from bench.storage.records import BenchmarkRecords, CellRecord
from support.factories.records import make_cell
from support.paths import REFERENCE_RUN


@pytest.mark.parametrize("name", schema.TABLES)
def test_schema_extends_that_of_reference_run(name):
    stored_columns = list(pq.read_schema(REFERENCE_RUN / f"{name}.parquet"))
    columns = list(schema.TABLES[name])
    assert columns[: len(stored_columns)] == stored_columns
    assert {column.name for column in columns[len(stored_columns) :]} <= migrations.ADDED_COLUMNS


def test_column_sets_name_existing_columns():
    names = {name for table_schema in schema.TABLES.values() for name in table_schema.names}
    assert names >= migrations.ADDED_COLUMNS | schema.NON_NULL_COLUMNS


def test_benchmark_records_has_field_per_table():
    assert {field.name for field in dataclasses.fields(BenchmarkRecords)} == schema.TABLES.keys()


def test_unknown_field_is_rejected():
    with pytest.raises(TypeError, match="step_time"):
        make_cell(step_time=1.0)


def test_string_in_tuple_field_is_rejected():
    with pytest.raises(TypeError, match="expected a tuple"):
        encode_records(CellRecord, [make_cell(workarounds="one")])
