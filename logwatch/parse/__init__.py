"""Turn the bytes of a log into comparisons.

``parser`` finds the lines that matter, ``lines`` unwraps them and matches the formats' patterns,
and ``assemble`` passes the matches on. ``xla`` builds comparisons from XLA's messages, and
``python`` from tracebacks and test reports.
"""
