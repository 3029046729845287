"""Verdicts on the failed assertions of other libraries, from the numbers that they print.

``measurements`` works out one failure's type, scale and errors. ``rules`` tries the rules in order,
and ``describe`` turns the result for each of a test's failures into one report.

Three terms recur:

- The **scale** is the size of the larger outputs, as far as the log shows it.
- A **step** is one unit roundoff of the output's type: 2**-24 in f32, 2**-11 in f16 and 2**-8 in
  bf16. A unit in the last place is at most two steps.
- A **narrow** type has 16 bits or fewer, and f32 and f64 are **wide**.

Neither the largest relative error nor the share of failing elements tells rounding from a bug. The
main measure is therefore the absolute error over the scale, in steps.

A threshold that is marked "empirical" has no derivation. It was chosen by trial, mostly against the
failures that tests/synthetic/assertion_cases.py generates, so real logs may call for another.
"""
