"""The stored format: schema, keys, typed records, parquet I/O and migrations."""
