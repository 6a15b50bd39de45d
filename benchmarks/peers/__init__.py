"""Plain Keras and PyTorch programs that do the same work. They never import patching_jax."""
