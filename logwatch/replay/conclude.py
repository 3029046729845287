"""Decide from the gates and measurements of both sides which one is wrong or less precise."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from logwatch.checks.generated import REALISTIC
from logwatch.faults import registry
from logwatch.faults.hypothesis import Explanation
from logwatch.model.replay import Accuracy, Conclusion, ReplayedSide
from logwatch.model.words import KIND_ORDER, Kind, Side
from logwatch.numerics.formats import F32
from logwatch.replay.gates import Examined

#: The names of two sets of inputs: the autotuner's, and the user's own.
AUTOTUNER, OWN = "autotuner", "own"
_ROLES: tuple[Side, Side] = ("candidate", "reference")
_NAMES = ("Triton", "cuBLAS")
#: A side is less precise if it keeps this many bits fewer, which means twice the error.
_NOTABLE_BITS = 1.0


class _SideFault(NamedTuple):
    kind: Kind
    name: str | None
    #: Completes a sentence that starts with the side's name.
    description: str
    #: Whether it shows only against the bound of a reordered sum, which no real GPU has confirmed.
    rests_on_order_bound: bool = False


def conclude(
    examined: Sequence[Examined],
    sides: Sequence[ReplayedSide],
    simulate: Callable[[int], Explanation | None],
) -> Conclusion:
    """Return the conclusion of a replay on a GPU.

    ``examined`` and ``sides`` are in the order Triton, cuBLAS. ``simulate`` takes such a position,
    and returns the registered fault that reproduces that side's values, if any does.
    """
    faults = [
        _with_simulated_name(_fault_from_gates(one), partial(simulate, n))
        for n, one in enumerate(examined)
    ]
    kind = min((f.kind for f in faults if f), key=KIND_ORDER.__getitem__, default=None)
    gravest = [n for n, fault in enumerate(faults) if fault and fault.kind == kind]
    sentences = [
        f"{name} {fault.description if fault else 'is as precise as its types allow'}."
        for name, fault in zip(_NAMES, faults, strict=True)
    ]
    if not kind:
        sentences = ["Both sides are as precise as their types allow."]
    pairs = list(zip(examined[0].accuracy, examined[1].accuracy, strict=True))
    realistic = [pair for pair in pairs if pair[0].inputs in (*REALISTIC, OWN)]
    on_autotuner, on_realistic = _widest_gap(pairs[:1]), _widest_gap(realistic)
    gap = max(on_autotuner, on_realistic, key=abs)
    is_beyond_bound = any(one.beyond_bound for pair in realistic for one in pair)
    matters = is_beyond_bound or abs(on_realistic) >= _NOTABLE_BITS
    is_notable = abs(gap) >= _NOTABLE_BITS
    if is_notable:
        worse = gap < 0
        lost = [max(0.0, -bits if worse else bits) for bits in (on_autotuner, on_realistic)]
        sentences.append(
            f"{_NAMES[worse]} keeps {lost[0]:.1f} bits fewer on the autotuner's inputs, and up to "
            f"{lost[1]:.1f} fewer on realistic ones."
        )
    if kind or is_notable:
        sentences.append(f"Realistic inputs {'show it too' if matters else 'do not show it'}.")
    if any(fault and fault.rests_on_order_bound for fault in faults):
        sentences.append("That bound has not been checked on a real GPU, and may be too tight.")
    if kind == "rounding" and len(gravest) > 1 and is_notable:
        gravest = [gap < 0]
    wrong: Side = "both" if len(gravest) > 1 else _ROLES[gravest[0]] if gravest else "unknown"
    triton_time, cublas_time = sides[0].microseconds, sides[1].microseconds
    names = {fault.name for n, fault in enumerate(faults) if fault and n in gravest}
    return Conclusion(
        kind=kind,
        wrong_side=wrong,
        fault=names.pop() if len(names) == 1 else None,
        less_precise=_ROLES[gap < 0] if is_notable else "unknown",
        bits_lost=round(abs(gap), 1) if is_notable else None,
        matters=matters,
        fallback_slowdown=round(cublas_time / triton_time, 2)
        if triton_time and cublas_time
        else None,
        reason=" ".join(sentences),
    )


def _widest_gap(pairs: Sequence[tuple[Accuracy, Accuracy]]) -> float:
    """Return how many more bits cuBLAS keeps than Triton, on the inputs where they differ most."""
    gaps = []
    for triton, cublas in pairs:
        bits = [side.effective_bits for side in (triton, cublas) if side.effective_bits is not None]
        if len(bits) < 2:
            continue
        if not (triton.rms and cublas.rms):
            # An exact result is luck, so it counts for no more than a good one in float32.
            bits = [min(one, max(F32.precision, min(bits))) for one in bits]
        gaps.append(bits[1] - bits[0])
    return max(gaps, key=abs, default=0.0)


def _with_simulated_name(
    fault: _SideFault | None, simulate: Callable[[], Explanation | None]
) -> _SideFault | None:
    """Add the name of a simulated fault. The gates alone decide the kind, so it must agree."""
    if not fault or fault.name or fault.kind == "undetermined":
        return fault
    found = simulate()
    if not found or found.kind != fault.kind:
        return fault
    description = (
        f"{fault.description}. It {found.description}: simulating that reproduces its values"
    )
    return fault._replace(name=found.name, description=description)


def _registered(fault: registry.Fault) -> _SideFault:
    return _SideFault(fault.kind, fault.name, fault.description)


def _fault_from_gates(side: Examined) -> _SideFault | None:
    """Return the gravest fault that a side's failed gates show, if any failed."""
    failed = {gate.name for gate in side.gates if gate.status == "fail"}
    if "varied_inputs" in failed:
        name = registry.NOT_REPEATABLE.name if "repeatability" in failed else None
        return _SideFault("bug", name, "gives values that no rounding explains")
    if "repeatability" in failed:
        return _registered(registry.NOT_REPEATABLE)
    if "accumulator_width" in failed:
        return _registered(registry.NARROW_ACCUMULATOR)
    if "reduction_order" in failed and side.only_rounds:
        description = (
            "is right on short sums of whole numbers, but rounds more than its types call for"
        )
        return _SideFault("rounding", None, description, rests_on_order_bound=True)
    if "reduction_order" in failed:
        description = (
            "is further off than its types allow, by what may be coarse rounding or a fault"
        )
        return _SideFault("undetermined", None, description, rests_on_order_bound=True)
    if "non_finite" in failed:
        return _registered(registry.NON_FINITE_POSITIONS)
    return None
