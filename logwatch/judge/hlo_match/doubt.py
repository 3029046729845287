"""Whether the side that matches an operation must be the right one.

It need not be. Output that was never written holds the results of an earlier kernel, and a side
that misread an operand is the exact result of another matmul. The other side is then the right
one, of an operation that was not found.
"""

import math
from collections.abc import Sequence
from typing import Literal

from logwatch.faults.matcher import Explanation
from logwatch.faults.target import Target
from logwatch.judge.log_rules.defects import starts_at_tile_edge

#: How sure it is that no other operation is the kernel.
#: "certain": the log prints the operation, or the dump holds all that the kernel could be.
#: "dumped": it is in HLO that does not show whether anything is missing.
#: "partial": operations are visibly missing, or it is recovered or a dot from before fusion.
Standing = Literal["certain", "dumped", "partial"]
#: What the side that is off could be instead of faulty: the result of any other operation, of one
#: for which the matching side has the mirrored fault, or of one with a mask.
Doubt = Literal["result", "mirror", "mask"]

#: A simulated fault must give the way that the values vary by this many bits. Their size alone
#: proves nothing: half of a sum is as large as the result of a matmul with half the terms.
PATTERN_BITS = 4.0


def doubt(
    target: Target, standing: Standing, fault: Explanation, values: Sequence[float]
) -> Doubt | None:
    """Return why the side with these values cannot be blamed, or None if it can."""
    if standing == "certain" or any(map(math.isnan, values)):
        return None
    if not any(values):
        # Where they start says nothing: each row of a padded batch has a length of its own.
        return None if fault.name == "unwritten_zero" and standing == "dumped" else "mask"
    if fault.pattern_bits < PATTERN_BITS:
        return "result"
    # A kernel that leaves out a step does so everywhere. Stale output starts at a tile's edge.
    if (fault.name or "").endswith("_missing") and starts_at_tile_edge(target.indices.tolist()):
        return "result"
    return "mirror" if fault.is_reversible and standing == "partial" else None
