"""Delimited text and Parquet."""

from kernml.io.tables.delimited import read_delimited, read_labels
from kernml.io.tables.parquet import read_parquet
from kernml.io.tables.writers import write_delimited, write_parquet

__all__ = ["read_delimited", "read_labels", "read_parquet", "write_delimited", "write_parquet"]
