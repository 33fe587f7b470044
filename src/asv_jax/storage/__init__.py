"""Stored results: the in-memory records, the run files under machines/, and the benchmark descriptions."""
