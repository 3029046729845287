"""Verdicts from the logged values alone (evidence ``log``)."""
