"""Exact, chip-independent profiles of GPU programs, with no GPU needed."""

__version__ = "0.1.0"
