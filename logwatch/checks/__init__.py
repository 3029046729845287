"""Probes, rounding bounds and error measures, shared by the commands that run a kernel.

The probes and measures work on plain NumPy arrays, and do not know how a kernel is called.
A command applies the probes to its inputs, runs its kernels, compares the outputs with the
functions here, and words the findings as its own gates.

- ``probes``: single changes to an operand's values, such as scaling it.
- ``probe_sets``: the probes that look for one kind of fault, applied to a caller's own inputs.
- ``domain``: which of those inputs a probe may change.
- ``generated``: inputs made with the same probes, where only shapes and types are known.
- ``non_finite``, ``repeatability`` and ``bias``: probes that have a comparison of their own.
- ``bounds``: how far rounding can move an output, and the comparison against such a bound.
- ``errors``: measures of how far an output is from the true values.
- ``fault_fit``: which of the registered faults reproduces a wrong output.
"""
