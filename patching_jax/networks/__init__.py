"""Base networks: architectures, training, inner layers, and outside models as bases."""
