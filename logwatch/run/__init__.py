"""Wrap a job: give it XLA's settings, pass its output and signals on, and keep the evidence."""
