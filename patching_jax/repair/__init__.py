"""The work behind the verbs `repair`, `predict` and `query`: a `Patcher` between files."""
