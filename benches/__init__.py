"""Benchmarks beside other libraries. `python -m benches --help` lists the sections."""
