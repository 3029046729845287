"""``logwatch fix``: pin each kernel at risk to a configuration that is shown to be right.

XLA neither tunes nor checks an instruction that its results file lists, so a pin needs proof.
``logged`` finds it in the values that XLA printed, and ``measured`` in a replay. ``keys`` copies
the instruction's key from the job's own files, and ``pin_file`` merges the entries into the user's
file. ``kernel`` takes one kernel through these steps, and ``runner`` all of them.
"""
