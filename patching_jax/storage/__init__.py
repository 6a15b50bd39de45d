"""Atomic writes, the cache, downloads and the versioned state format."""
