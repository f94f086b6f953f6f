"""Course material: each notebook's checkers and plots. No other clspec module imports it."""

from clspec.course.tables import recorded, table

__all__ = ["recorded", "table"]
