"""Preprocess a kernel, and rewrite it so that it records the values that it computes."""
