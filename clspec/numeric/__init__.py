"""Arrays, the differences between them, and tolerances."""
