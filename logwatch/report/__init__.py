"""Reports for people and programs.

``view`` decides what a report says. ``text``, ``markdown`` and ``html`` only lay a view out, and
``render`` joins these steps.
"""
