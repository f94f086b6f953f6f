"""Tables, plots, listings and progress. Nothing here depends on a driver."""

from clspec.display import plots

__all__ = ["plots"]
