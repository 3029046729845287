"""The twelve gates of ``verify``. Each takes a ``KernelPair``, and returns a ``GateOutcome``.

The probes and comparisons are in ``logwatch.checks``. A gate runs them on the caller's functions,
decides which failures count against the candidate, and words the result.
"""
