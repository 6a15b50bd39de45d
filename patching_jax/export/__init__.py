"""A Patcher as one ONNX file. Its JAX functions are translated, so no answer is written twice."""
