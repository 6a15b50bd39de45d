"""`auto` and `ridge`: closed-form and trained patches, mixing, drift detection, concept memory."""
