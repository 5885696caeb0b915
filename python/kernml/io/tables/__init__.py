"""Delimited text and Parquet."""
