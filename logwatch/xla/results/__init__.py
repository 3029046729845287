"""XLA's stored tuning results: the configuration that it kept for each instruction.

They are in a dump's ``autotune_results.pbtxt``, in results files and in cache folders. The old
format names an instruction by its canonical text, and the new one by a fingerprint. A file of pins
is a results file too.
"""
