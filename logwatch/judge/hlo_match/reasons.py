"""The reason for a verdict that rests on true values."""

from logwatch.judge.hlo_match.blame import ComparisonVerdict
from logwatch.judge.hlo_match.doubt import Doubt, Standing
from logwatch.model.words import Evidence

_TIE = "Both sides are the true values to within rounding, and differ by no more than that."
_DOUBTS: dict[Doubt, str] = {
    "result": (
        "But those values could be the true result of another operation, and the side that matches "
        "could hold what an earlier kernel left in its buffer."
    ),
    "mirror": (
        "But those values are also the true result of a similar operation, for which the side that "
        "matches is the faulty one."
    ),
    "mask": (
        "But the zeros could be the true result of an operation with a mask, which the side that "
        "matches left out."
    ),
}
_WHOLE_DUMP = "A whole dump folder, as `logwatch run` makes, would settle it."
_SECONDED = "Where one candidate fails clearly, another agrees with the reference."
_ASSUMED = (
    "This assumes that the HLO holds the kernel that failed: a similar operation would swap the "
    "sides."
)
_UNNAMED = "The log does not say which of the two is the candidate."
_IN_PART = "The log also reports elements that this does not account for."


def reason(
    lead: ComparisonVerdict,
    outcomes: list[ComparisonVerdict],
    *,
    sides_known: bool,
    whole: bool,
    seconded: bool,
) -> str:
    sentences = [_account(lead, sides_known)]
    if lead.doubt:
        sentences.append(_DOUBTS[lead.doubt])
    elif not sides_known:
        sentences.append(_UNNAMED)
    elif seconded and not lead.fault.name:
        sentences.append(_SECONDED)
    others = (o for o in outcomes if o.side not in (lead.side, "unknown") and lead.side != "both")
    if other := next(others, None):
        account = _account(other, sides_known)
        sentences.append(f"In other comparisons, {account[0].lower()}{account[1:]}")
    elif also := sorted({o.fault.name for o in outcomes if o.fault.name} - {lead.fault.name}):
        sentences.append(f"Other comparisons show: {', '.join(also).replace('_', ' ')}.")
    if not whole:
        sentences.append(_IN_PART)
    return " ".join(sentences)


def caveat(lead: ComparisonVerdict, standing: Standing, gap: str | None, evidence: Evidence) -> str:
    """Say what the verdict assumes about the dump, or what would settle one that is open."""
    if lead.doubt and evidence == "recovered":
        return "So the kernel may not be this matmul. An XLA dump (--dump) would settle it."
    if lead.doubt:
        lacks = f"The dump may lack that operation, as {gap}."
        unknown = "Nothing shows that the HLO holds every operation that was tested."
        return f"{lacks if gap else unknown} {_WHOLE_DUMP}"
    if gap:
        return f"The dump may lack another operation with these values, as {gap}."
    is_reversible = lead.fault.is_reversible or lead.fault.name == "unwritten_zero"
    return _ASSUMED if standing == "dumped" and is_reversible else ""


def _account(outcome: ComparisonVerdict, sides_known: bool) -> str:
    if outcome.off == "unknown":
        return _TIE
    if outcome.off == "both":
        return f"Neither side has the true values. {outcome.fault.description}."
    names = {"candidate": "candidate", "reference": "reference"}
    if not sides_known:
        names = {"candidate": "first value", "reference": "second value"}
    off = names.pop(outcome.off)
    (right,) = names.values()
    fault = outcome.fault
    if fault.name == "out_of_bounds_write":
        return f"The {off} {fault.description}."
    if outcome.side == "unknown":
        story = f"looks as if it {fault.description}" if fault.bits else fault.description
        return f"The {right} matches this operation. The {off} {story}."
    proof = ": simulating that reproduces its values" if fault.bits else ""
    return f"The {right} has the true values. The {off} {fault.description}{proof}."
