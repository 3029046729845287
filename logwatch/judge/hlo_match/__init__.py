"""Judge a kernel against the true values of an HLO operation (evidence ``hlo``).

``stage`` is the entry. ``screen`` shortlists a dump's operations, ``matching`` diagnoses each, and
``choice`` picks among them. ``diagnosis`` combines what ``blame`` finds in each block.
"""
