"""Test-then-train evaluation, metrics, statistics and sweeps."""
