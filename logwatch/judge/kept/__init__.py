"""What XLA kept for each kernel, and whether it obeyed the job's pins.

``stage`` finds a kernel's stored winners. ``compilation`` decides whether they come from the
compilation that the log shows, and ``sides`` whether they are the faulty side. ``pins`` confirms a
file of pins against a dump.
"""
