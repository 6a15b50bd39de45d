"""Benchmark data and drift scenarios."""
