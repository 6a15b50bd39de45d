"""The command line: one small absl module per verb."""
