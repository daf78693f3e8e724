"""Timings of bigloco beside its peers. Run `python -m benchmarks --help`."""
