"""Honest comparison of methods: splits, intervals and the report."""
