"""Stateful shells around the functional core: they validate, name classes, save and load."""
