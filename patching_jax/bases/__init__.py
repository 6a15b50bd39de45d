"""Models made elsewhere, as bases: Flax modules, ONNX files and plain functions."""
