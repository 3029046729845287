"""From the measurements of both sides on a GPU to what they show."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from logwatch.checks.generated import REALISTIC
from logwatch.faults import registry
from logwatch.faults.hypothesis import Explanation
from logwatch.model.replay import Accuracy, Conclusion, ReplayedSide
from logwatch.model.words import KIND_ORDER, Kind, Side
from logwatch.replay.gates import Examined

AUTOTUNER, OWN = "autotuner", "own"
_ROLES: tuple[Side, Side] = ("candidate", "reference")
_NAMES = ("Triton", "cuBLAS")
#: A smaller difference in effective bits is no difference.
_NOTABLE_BITS = 1.0


class _Fault(NamedTuple):
    kind: Kind
    name: str | None
    #: The rest of a sentence about the side.
    told: str
    #: Whether only the bound of a reordered sum shows it.
    rests_on_order: bool = False


def conclude(
    examined: Sequence[Examined],
    sides: Sequence[ReplayedSide],
    simulate: Callable[[int], Explanation | None],
) -> Conclusion:
    """Both come in the order Triton, cuBLAS. ``simulate`` tries the faults on a side, by number."""
    faults = [_named(_fault(one), partial(simulate, n)) for n, one in enumerate(examined)]
    kind = min((f.kind for f in faults if f), key=KIND_ORDER.__getitem__, default=None)
    gravest = [n for n, fault in enumerate(faults) if fault and fault.kind == kind]
    sentences = [
        f"{name} {fault.told if fault else 'is as precise as its types allow'}."
        for name, fault in zip(_NAMES, faults, strict=True)
    ]
    if not kind:
        sentences = ["Both sides are as precise as their types allow."]
    pairs = list(zip(examined[0].accuracy, examined[1].accuracy, strict=True))
    realistic = [pair for pair in pairs if pair[0].inputs in (*REALISTIC, OWN)]
    on_own, in_use = _widest_gap(pairs[:1]), _widest_gap(realistic)
    gap = max(on_own, in_use, key=abs)
    breaks = any(one.beyond_bound for pair in realistic for one in pair)
    matters = breaks or abs(in_use) >= _NOTABLE_BITS
    is_notable = abs(gap) >= _NOTABLE_BITS
    if is_notable:
        worse = gap < 0
        lost = [max(0.0, -bits if worse else bits) for bits in (on_own, in_use)]
        sentences.append(
            f"{_NAMES[worse]} keeps {lost[0]:.1f} bits fewer on the autotuner's inputs, and up to "
            f"{lost[1]:.1f} fewer on realistic ones."
        )
    if kind or is_notable:
        sentences.append(f"Realistic inputs {'show it too' if matters else 'do not show it'}.")
    if any(fault and fault.rests_on_order for fault in faults):
        sentences.append("That bound has not been checked on a real GPU, and may be too tight.")
    if kind == "rounding" and gravest[1:] and is_notable:
        gravest = [gap < 0]
    wrong: Side = "both" if gravest[1:] else _ROLES[gravest[0]] if gravest else "unknown"
    fast, slow = sides[0].microseconds, sides[1].microseconds
    names = {fault.name for n, fault in enumerate(faults) if fault and n in gravest}
    return Conclusion(
        kind=kind,
        wrong_side=wrong,
        fault=names.pop() if len(names) == 1 else None,
        less_precise=_ROLES[gap < 0] if is_notable else "unknown",
        bits_lost=round(abs(gap), 1) if is_notable else None,
        matters=matters,
        fallback_slowdown=round(slow / fast, 2) if fast and slow else None,
        reason=" ".join(sentences),
    )


def _widest_gap(pairs: Sequence[tuple[Accuracy, Accuracy]]) -> float:
    """Return how many more bits cuBLAS keeps than Triton, where they differ most."""
    gaps = [
        # An exact result is luck, and not worth more than a good one in float32.
        min(b.effective_bits, max(24, a.effective_bits))
        - min(a.effective_bits, max(24, b.effective_bits))
        if not (a.rms and b.rms)
        else b.effective_bits - a.effective_bits
        for a, b in pairs
        if a.effective_bits is not None and b.effective_bits is not None
    ]
    return max(gaps, key=abs, default=0.0)


def _named(fault: _Fault | None, simulate: Callable[[], Explanation | None]) -> _Fault | None:
    """Add the name of a simulated fault. The gates alone decide the kind, so it must agree."""
    if not fault or fault.name or fault.kind == "undetermined":
        return fault
    found = simulate()
    if not found or found.kind != fault.kind:
        return fault
    told = f"{fault.told}. It {found.description}: simulating that reproduces its values"
    return fault._replace(name=found.name, told=told)


def _registered(fault: registry.Fault) -> _Fault:
    return _Fault(fault.kind, fault.name, fault.description)


def _fault(side: Examined) -> _Fault | None:
    failed = {gate.name for gate in side.gates if gate.status == "fail"}
    if "varied_inputs" in failed:
        name = registry.NOT_REPEATABLE.name if "repeatability" in failed else None
        return _Fault("bug", name, "gives values that no rounding explains")
    if "repeatability" in failed:
        return _registered(registry.NOT_REPEATABLE)
    if "accumulator_width" in failed:
        return _registered(registry.NARROW_ACCUMULATOR)
    if "reduction_order" in failed and side.only_rounds:
        told = "is right on short sums of whole numbers, but rounds more than its types call for"
        return _Fault("rounding", None, told, rests_on_order=True)
    if "reduction_order" in failed:
        told = "is further off than its types allow, by what may be coarse rounding or a fault"
        return _Fault("undetermined", None, told, rests_on_order=True)
    if "non_finite" in failed:
        return _registered(registry.NON_FINITE_POSITIONS)
    return None
