"""Checks of a kernel against float64. They take plain callables, and know nothing of XLA."""
