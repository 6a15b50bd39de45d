"""Data sets, drift scenarios, and readers for users' files."""
