"""The one place that decides who answers. Members only learn and speak."""
