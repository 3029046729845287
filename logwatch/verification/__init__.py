"""``logwatch verify``: test any kernel against its reference, and say if it rounds or is wrong.

``runner`` is the entry point. It learns about the two functions by calling them (``pair``), runs
the ``gates`` and the ``seed_search``, and draws a ``verdict``. Each of those compares the two
functions on one set of inputs at a time, which is a ``trial``.
"""
