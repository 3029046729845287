"""Assemble the lines of XLA's mismatch messages into comparisons."""
