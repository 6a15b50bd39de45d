"""Readers for users' files: tables, arrays and images, in chunks and without JAX."""
