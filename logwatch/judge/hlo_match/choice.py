"""Choose between operations that fit one kernel."""

from collections.abc import Sequence
from dataclasses import replace

from logwatch.judge.hlo_match.diagnosis import Diagnosis

#: Operations within this many bits of the best fit as well as it does.
TIE_BITS = 6.0
#: A rival this far behind is a near miss by chance, unless it has _SOLID_BITS of its own.
_FAR_BITS = 12.0
_SOLID_BITS = 30.0
_DISPUTED = (
    "Each side is the true result of a different operation. One of them ran, and the faulty side "
    "miscomputed it or still holds the other's output, but the values do not show which. "
    "`logwatch replay` of each on the GPU would settle it."
)


def settle(diagnoses: Sequence[Diagnosis]) -> list[Diagnosis]:
    """Return those that fit best, the best first. Pass only fits that are beyond chance.

    One that accounts for both sides goes before one that does not. If equals disagree about the
    side or the kind, the verdicts returned leave that open.
    """
    most = max((one.bits for one in diagnoses), default=0.0)
    credible = [one for one in diagnoses if one.bits >= min(most - _FAR_BITS, _SOLID_BITS)]
    equals = [one for one in credible if one.accounted] or credible
    if not equals:
        return []
    equals.sort(key=lambda one: -one.bits)
    best = equals[0]
    opposed = [one for one in equals if one.off != best.off]
    tied = [one for one in equals if one.bits >= best.bits - TIE_BITS or one in opposed]
    kinds = {one.verdict.kind for one in tied}
    if not opposed and len(kinds) == 1:
        return tied
    return [_opened(one, bool(opposed), len(kinds) > 1) for one in tied]


def disputed(diagnoses: Sequence[Diagnosis]) -> list[Diagnosis]:
    """Return them with the side left open, as they blame opposite ones."""
    kinds = {one.verdict.kind for one in diagnoses}
    return [_opened(one, True, len(kinds) > 1) for one in diagnoses]


def _opened(diagnosis: Diagnosis, side: bool, kind: bool) -> Diagnosis:
    verdict = replace(diagnosis.verdict, fault=None)
    if side:
        verdict.wrong_side, verdict.reason = "unknown", _DISPUTED
    if side and verdict.kind == "rounding":
        verdict.kind = "undetermined"
    if kind:
        verdict.kind = "undetermined"
        verdict.reason += " The operations that fit disagree on whether rounding can do that."
    covers_all, in_doubt = diagnosis.covers_all and not side, diagnosis.in_doubt or side
    return replace(diagnosis, verdict=verdict, covers_all=covers_all, in_doubt=in_doubt)
