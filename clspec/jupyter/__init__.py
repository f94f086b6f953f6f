"""Widgets, the cell magic, exercises, and starting JupyterLab."""
