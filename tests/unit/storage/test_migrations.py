import pyarrow.parquet as pq
import pytest

from bench.registry import BACKENDS
from bench.storage import migrations, parquet, schema
from bench.storage.encoding import decode_records
from support.factories.stored_runs import copy_run
from support.paths import REFERENCE_RUN, STORED


def test_stored_variant_phrases_read_as_identifiers(tmp_path):
    identifiers = {
        "the defaults": "default",
        "the other matrix library": "alternate_matmul_library",
        "plain attention": "math_attention",
        "plain layout": "contiguous_layout",
        "convolutions as products": "convolution_as_matmul",
        "composed max-pool": "decomposed_max_pool",
        "forty steps a call": "forty_steps_per_call",
        "math_attention": "math_attention",
        None: None,
    }
    run = copy_run(
        REFERENCE_RUN, tmp_path / "run", cells=lambda cells: cells[:9].assign(tuned=list(identifiers))
    )
    assert [cell.tuned for cell in parquet.read_cells(run)] == list(identifiers.values())
    assert parquet.read_table(run, "cells", ["tuned"])["tuned"].to_pylist() == list(identifiers.values())
    assert pq.read_table(run / "cells.parquet")["tuned"].to_pylist() == list(identifiers)


def test_migrated_variants_exist_in_manifests():
    variants = {
        name for backend in BACKENDS.values() for names in backend.variants.values() for name in names
    }
    assert set(migrations.VARIANT_IDENTIFIERS.values()) <= {"default", *variants}


@pytest.mark.parametrize("run", [*sorted(STORED.iterdir()), REFERENCE_RUN], ids=lambda run: run.name)
def test_stored_run_reads_completely(run):
    for name, record_type in schema.RECORD_TYPES.items():
        file = run / f"{name}.parquet"
        table = parquet.read_table(run, name)
        assert table.schema == schema.TABLES[name]
        assert len(table) == (pq.read_metadata(file).num_rows if file.exists() else 0)
        assert len(decode_records(record_type, table[:100])) == min(len(table), 100)


def test_added_columns_read_as_none():
    cell = parquet.read_cells(STORED / "format-1")[0]
    assert (cell.tied_with, cell.noisy, cell.cpu_id) == (None, None, None)


def test_missing_test_loss_reads_as_none(tmp_path):
    run = copy_run(
        REFERENCE_RUN, tmp_path / "run", cells=lambda cells: cells.drop(columns="test_loss", errors="ignore")
    )
    assert {cell.test_loss for cell in parquet.read_cells(run)} == {None}
