"""The patch that needs no change point and no tuning."""
