"""Upgrades the tables of earlier releases in memory, as they are read. The stored files do not change."""

import pyarrow as pa

from bench.config import DEFAULT_VARIANT

# Earlier releases of format 1 lack these. A missing table reads as empty, and a missing column as null.
ADDED_TABLES = {"curves", "pairs"}
ADDED_COLUMNS = {
    "accumulation_steps",
    "cpu_id",
    "disturbed",
    "fallbacks",
    "fault_source",
    "fingerprint",
    "graph_breaks",
    "graphs",
    "max_grad_norm",
    "noisy",
    "note",
    "passes",
    "peak_device_memory_mb",
    "program",
    "program_bytes",
    "recompiles",
    "reference_loss",
    "schedule",
    "shape_count",
    "shapes",
    "steps_per_call",
    "stopped_early",
    "test_loss",
    "tied_with",
    "tuned",
    "workload_file",
}
# Earlier releases named tuning variants by a phrase, in the `tuned` column and in printed commands.
VARIANT_IDENTIFIERS = {
    "the defaults": DEFAULT_VARIANT,
    "the other matrix library": "alternate_matmul_library",
    "plain attention": "math_attention",
    "plain layout": "contiguous_layout",
    "convolutions as products": "convolution_as_matmul",
    "composed max-pool": "decomposed_max_pool",
    "forty steps a call": "forty_steps_per_call",
}


def migrate_variant(name: str) -> str:
    return VARIANT_IDENTIFIERS.get(name, name)


def migrate_table(table: pa.Table, expected_schema: pa.Schema) -> pa.Table:
    """Return `table` with exactly the columns of `expected_schema`.

    Raise `KeyError` or an Arrow exception if a required column is missing or cannot be converted.
    """
    stored_names = set(table.column_names)
    for column in expected_schema:
        if column.name in ADDED_COLUMNS and column.name not in stored_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return _migrate_variants(table.select(expected_schema.names).cast(expected_schema))


def _migrate_variants(table: pa.Table) -> pa.Table:
    index = table.schema.get_field_index("tuned")
    if index < 0:
        return table
    variants = [name and migrate_variant(name) for name in table[index].to_pylist()]
    return table.set_column(index, "tuned", pa.array(variants, pa.string()))
