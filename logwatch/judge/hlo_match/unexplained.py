"""What can be said of a side that is off when no fault reproduces its values."""

import math
from collections.abc import Sequence

import numpy as np

from logwatch.faults.matcher import Explanation
from logwatch.faults.target import Target
from logwatch.judge.log_rules.defects import MAX_BREAKS, look_like_results, starts_at_tile_edge
from logwatch.judge.log_rules.precision import MAX_ROUNDING_SHARE
from logwatch.numerics.formats import F16, FORMATS
from logwatch.xla.hlo.elementwise import INTEGERS
from logwatch.xla.hlo.graph import Node

#: A bf16 accumulator loses less than this share for each term, and an fp8 one 32 times as much.
_LOSS_PER_TERM = 1 / 2048
#: How far the losses of one accumulator may differ between elements, and how far it may overshoot.
_STEADY = 0.3
#: In XLA's measure.
_CLEAR_FAILURE = 0.2
_TOO_SMALL_TO_FAIL = 0.12
_JUMPS = (
    "ceil",
    "compare",
    "floor",
    "remainder",
    "round-nearest-afz",
    "round-nearest-even",
    "sign",
)


def unwritten(target: Target, values: Sequence[float]) -> Explanation | None:
    """Zeros or NaN throughout, where results belong, are what a buffer held before."""
    if not look_like_results(target.truth.tolist()) or _may_tip(target):
        return None
    if all(map(math.isnan, values)) and not _may_overflow(target):
        return Explanation(
            "unwritten_nan", "bug", "is NaN there, as output that was never written is", 0
        )
    if not any(values) and not _may_be_masked(target, values):
        return Explanation(
            "unwritten_zero", "bug", "is 0 there, as output that was never written is", 0
        )
    return None


def _may_be_masked(target: Target, values: Sequence[float]) -> bool:
    """Say whether zeros have the gaps of a mask or a ReLU. Unwritten output is a few stretches."""
    if any(values):
        return False
    indices = target.indices
    after_gaps = indices[:-1][np.diff(indices) > 1] + 1
    if len(after_gaps) <= 1 or (len(after_gaps) <= MAX_BREAKS and not indices[0] % 8):
        return False
    # An element whose true value is near zero passes although it was not written.
    return int((np.abs(target.evaluate({}, after_gaps)) > _TOO_SMALL_TO_FAIL).sum()) > 1


def unexplained(target: Target, values: Sequence[float]) -> Explanation:
    """Call it a bug only if no rounding, not even one that was not simulated, could do it."""
    if _may_tip(target):
        story = "may have rounded the other way at a threshold, but a bug would look the same"
        return Explanation(None, "undetermined", story, 0)
    if not all(map(math.isfinite, values)):
        if _may_overflow(target):
            story = "may have overflowed a narrow type, but a bug would look the same"
            return Explanation(None, "undetermined", story, 0)
    elif _may_be_rounding(target, values):
        story = (
            "is off as a narrow accumulator can be, but no fault that was tried gives its values"
        )
        return Explanation(None, "undetermined", story, 0)
    story = "is off by more than rounding explains, though no fault that was tried gives its values"
    if starts_at_tile_edge(target.indices.tolist()):
        story = (
            f"agrees up to index {target.indices[0]}, a tile's edge, and then is off by more than "
            "rounding explains, as when output is never written and holds older results"
        )
    return Explanation(None, "bug", story, 0)


def is_sparse(target: Target) -> bool:
    return bool(len(target.indices) <= MAX_ROUNDING_SHARE * (target.indices[-1] + 1))


def _may_tip(target: Target) -> bool:
    """Say whether a rounded value passes a threshold, and few enough elements fail for that."""
    scattered = is_sparse(target) and not starts_at_tile_edge(target.indices.tolist())
    return scattered and any(map(_is_threshold, target.reading.nodes))


def _is_threshold(node: Node) -> bool:
    if not any(one.computed and one.shape.dtype in FORMATS for one in node.operands):
        return False
    dtype = node.shape.dtype
    is_coarse = dtype in INTEGERS or dtype.startswith("f8")
    return node.opcode in _JUMPS or (node.opcode == "convert" and is_coarse)


def _may_overflow(target: Target) -> bool:
    tops = [
        FORMATS[n.shape.dtype].largest
        for n in target.reading.nodes
        if n.computed and n.shape.dtype in FORMATS
    ]
    limit = min(F16.largest, *tops, math.inf) / 2
    if not (np.abs(target.truth) < limit).all():
        return True
    # A root or a logarithm of what rounding took below zero.
    return not target.reading.is_gentle and bool((target.gain[1] > 50 * np.abs(target.truth)).any())


def _may_be_rounding(target: Target, values: Sequence[float]) -> bool:
    nodes = target.reading.nodes
    if not any(node.shape.dtype in FORMATS for node in nodes):
        return False
    has_fp8 = any(node.shape.dtype.startswith("f8") for node in nodes)
    bound = (target.reading.terms * _LOSS_PER_TERM + 2.0**-7) * (32 if has_fp8 else 1)
    signed, most = target.gain
    with np.errstate(all="ignore"):
        gaps = np.array(values) - target.truth
        beyond = np.maximum(0.0, np.abs(gaps) - 1.5 * target.spacing(target.truth))
        if not np.isfinite(gaps).all() or (beyond <= most * 2.0**-6).all():
            return True
        if not target.reading.is_gentle:
            return bool((beyond <= most * min(bound, 1.0)).all())
        shares = np.sign(gaps) * beyond / signed
    if not (np.abs(shares) <= bound).all() or shares.min() <= -1 or shares.max() > _STEADY:
        return False
    return bool(np.ptp(shares) <= _STEADY) and not _is_sudden(target, np.abs(shares).min())


def _is_sudden(target: Target, share: float) -> bool:
    """Rounding does not wait for a tile's edge: say whether it would have shown before this one."""
    if not starts_at_tile_edge(target.indices.tolist()):
        return False
    before = np.abs(target.evaluate({}, target.indices[0] - np.arange(1, 9))[0])
    return bool(np.median(share * before / (before + 1)) > _CLEAR_FAILURE)
