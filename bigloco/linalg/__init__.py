"""Blockwise linear algebra as dask tasks, and the plan that keeps it within a memory budget."""
