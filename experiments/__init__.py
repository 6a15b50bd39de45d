"""One absl binary per study: python -m experiments.NAME --help."""
