"""Verdicts from the logged values alone (evidence ``log``).

Each rule looks at one comparison for one pattern, and ``verdict`` combines what they find. The
thresholds are empirical unless a comment derives them. They were set against the project's own
planted faults (``tests.synthetic.simulation``), so that a doubtful case stays "undetermined".
"""
