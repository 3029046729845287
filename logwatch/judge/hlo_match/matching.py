"""Find each kernel among the operations of a dump. Only values count: a name just breaks a tie."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from weakref import WeakSet

from logwatch.faults.target import holds
from logwatch.judge.hlo_match.choice import TIE_BITS, disputed, settle
from logwatch.judge.hlo_match.diagnosis import TESTED_BY, Diagnosis, diagnose, is_tested
from logwatch.judge.hlo_match.screen import MAX_WORK, Screen, Shortlist, scattered
from logwatch.judge.log_rules.defects import reference_is_corroborated
from logwatch.model.kernel import Kernel
from logwatch.xla.coverage import Coverage
from logwatch.xla.dumps import Dump
from logwatch.xla.hlo import HloError, Operation, UnsupportedError, operations_in
from logwatch.xla.hlo.elementwise import FUNCTIONS
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.hlo.graph import Program
from logwatch.xla.instruction import parse_instruction

#: A match is believed when chance would give one less than once in 2**10 times, over all the
#: operations whose values are of the right size.
PROOF_BITS = 10.0
#: Faults are tried for this many of the operations that fit each side, if within so many bits.
_MAX_RIVALS = 6
_RIVAL_BITS = 10.0
#: Past so many kernels and operations, the sides are measured but no fault is simulated.
_MAX_SIMULATED = 300
#: Simulating both sides is slow: for so many operations of a kernel, and of all kernels.
_BOTH_WRONG = (3, 12)
#: Only the newer components test fusions without a dot. For the others, a few are tried anyway.
_FEW = 2_000
_ROLES = ("fusion", "gemm", "conv", "bare")


@dataclass(slots=True)
class HloMatch:
    """What HLO says of one kernel."""

    #: Different computations that fit equally well, the best first. Empty if none fits.
    fits: list[Diagnosis] = field(default_factory=list)
    #: For each, the operations with that computation.
    copies: list[list[Operation]] = field(default_factory=list)
    tried: int = 1
    #: Operations that could be the kernel but cannot be evaluated, and what they hold.
    unsupported: list[tuple[Operation, str]] = field(default_factory=list)
    #: False if the search ran out of its budget.
    complete: bool = True
    #: Whether the log prints the operation, so that no dump was needed.
    is_printed: bool = False
    #: Whether every operation that the kernel could be was tried.
    coverage: Coverage = field(default_factory=Coverage)


def match_printed(kernel: Kernel) -> HloMatch | None:
    """Judge a kernel by the HLO in its log, or return None if that does not fix the computation."""
    if not kernel.hlo or not parse_instruction(kernel.hlo).complete:
        return None
    try:
        (operation,) = operations_in(kernel.hlo)
    except (HloError, ValueError):
        return None
    try:
        operation.program()
    except UnsupportedError as error:
        return HloMatch(unsupported=[(operation, str(error))], is_printed=True)
    found = diagnose(operation, kernel, "hlo", both_wrong=True)
    return HloMatch([found], [[operation]]) if found else HloMatch(is_printed=True)


def match_dumped(kernels: Sequence[Kernel], dump: Dump) -> list[HloMatch]:
    """Return a match for each kernel, which must have values."""
    operations = dump.operations
    matches = _Search(kernels, [one for one in operations if one.contracts], dump).matches()
    rest = [one for one in operations if not one.contracts]
    waiting = [
        number
        for number, kernel in enumerate(kernels)
        if not matches[number].fits and rest and (len(rest) <= _FEW or _tests_anything(kernel))
    ]
    if waiting:
        further = _Search([kernels[number] for number in waiting], rest, dump).matches()
        for number, match in zip(waiting, further, strict=True):
            if match.fits:
                matches[number] = match
            elif _tests_anything(kernels[number]):
                matches[number].unsupported += match.unsupported
                matches[number].complete &= match.complete
    return matches


def _tests_anything(kernel: Kernel) -> bool:
    components = set(kernel.components)
    return not components or bool(components - (TESTED_BY.keys() - {"verifier"}))


class _Search:
    def __init__(
        self, kernels: Sequence[Kernel], operations: Sequence[Operation], dump: Dump
    ) -> None:
        self._dump = dump
        self._names = {one.name for one in dump.operations}
        self._contracts = all(one.contracts for one in operations)
        self._kernels = kernels
        self._screen = Screen(kernels)
        self._copies: defaultdict[Program, list[Operation]] = defaultdict(list)
        self._seen: WeakSet[Program] = WeakSet()
        self._unsupported: dict[tuple[str, object], tuple[Operation, str]] = {}
        self._simulations_left = _MAX_SIMULATED
        self._slow_left = _BOTH_WRONG[1]
        for operation in operations:
            if self._screen.work <= MAX_WORK and self._screen.admits(operation):
                self._try(operation)

    def _try(self, operation: Operation) -> None:
        try:
            program = operation.program()
            is_new = program not in self._seen
            self._seen.add(program)
            if program in self._copies or (is_new and self._screen.try_program(program)):
                self._copies[program].append(operation)
        except UnsupportedError as error:
            self._unsupported.setdefault((str(error), operation.result), (operation, str(error)))

    def matches(self) -> list[HloMatch]:
        pairs = zip(self._kernels, self._screen.shortlists, strict=True)
        return [self._match(kernel, shortlist) for kernel, shortlist in pairs]

    def _match(self, kernel: Kernel, shortlist: Shortlist) -> HloMatch:
        tried = max(1, shortlist.tried)
        needed = PROOF_BITS + math.log2(tried)
        rivals = self._rivals(kernel, shortlist)
        self._simulations_left -= len(rivals)
        simulate = self._simulations_left >= 0
        unsupported = [pair for pair in self._unsupported.values() if _could_be(pair[0], kernel)]
        coverage = self._coverage(kernel, unsupported)

        def examine(copies: list[Operation], *, both_wrong: bool = False) -> Diagnosis | None:
            own = _as_named(coverage, copies[0], kernel)
            return diagnose(
                copies[0],
                kernel,
                "hlo",
                own,
                simulate=simulate or both_wrong,
                both_wrong=both_wrong,
            )

        fitting = _admissible(list(filter(None, map(examine, rivals))), kernel, needed)
        found = _believed(fitting, needed)
        if not found:
            rivals, fitting = self._short_of(kernel, shortlist), []
            found = _believed((examine(one, both_wrong=True) for one in rivals), needed)
        fits = _distinct(settle(_preferred(found, kernel)))
        fits = _with_rivals(fits, [o for o in fitting if is_tested(o.operation, kernel)], needed)
        copies = {one[0]: one for one in rivals}
        return HloMatch(
            fits,
            [copies[fit.operation] for fit in fits],
            tried,
            unsupported,
            self._screen.work <= MAX_WORK,
            coverage=coverage,
        )

    def _coverage(self, kernel: Kernel, unsupported: list[tuple[Operation, str]]) -> Coverage:
        """Say whether all that a kernel could be is in the dump, and was tried."""
        components = set(kernel.components)
        is_call = bool(components) and components <= {"gemm", "conv"}
        dumped = self._dump.of_calls if is_call else self._dump.of_fusions
        if dumped.gap:
            return dumped
        if self._screen.work > MAX_WORK:
            return Coverage("it was not searched to its end")
        if unsupported:
            return Coverage(f"{unsupported[0][0].name or 'one in it'} cannot be evaluated")
        if (name := _name(kernel)) and name not in self._names:
            return Coverage("it has no operation of the name in the log")
        # Operations with and without a dot are searched apart, so neither search rules out both.
        return dumped if self._contracts and not _tests_anything(kernel) else Coverage()

    def _rivals(self, kernel: Kernel, shortlist: Shortlist) -> list[list[Operation]]:
        """Return the computations that fit either side best, each as its operations."""
        programs: list[Program] = []
        for side in (True, False):
            fits = sorted(
                (f for f in shortlist.fits if f.is_reference == side), key=lambda f: -f.bits
            )
            close = [
                f.program
                for f in fits
                if f.bits >= min(0.7 * fits[0].bits, fits[0].bits - _RIVAL_BITS)
            ]
            keys = list(dict.fromkeys(program.key for program in close))[:_MAX_RIVALS]
            programs += [program for program in close if program.key in keys]
        return self._by_computation(kernel, programs)

    def _short_of(self, kernel: Kernel, shortlist: Shortlist) -> list[list[Operation]]:
        programs = [program for _, program in sorted(shortlist.short, key=lambda pair: pair[0])]
        tested = [
            one for one in self._by_computation(kernel, programs) if is_tested(one[0], kernel)
        ]
        chosen = tested[: min(_BOTH_WRONG[0], self._slow_left)]
        self._slow_left -= len(chosen)
        return chosen

    def _by_computation(self, kernel: Kernel, programs: list[Program]) -> list[list[Operation]]:
        found: defaultdict[str, list[Operation]] = defaultdict(list)
        for program in dict.fromkeys(programs):
            found[program.key] += self._copies[program]
        return [sorted(copies, key=lambda one: _rank(one, kernel)) for copies in found.values()]


def _believed(tries: Iterable[Diagnosis | None], needed: float) -> list[Diagnosis]:
    return [one for one in tries if one and one.bits >= needed and not one.superseded]


def _as_named(coverage: Coverage, operation: Operation, kernel: Kernel) -> Coverage:
    """A name in the log rules out the other operations, unless its namesake may be missing."""
    is_named = operation.name == _name(kernel) is not None
    return Coverage(is_complete=True) if is_named and not coverage.gap else coverage


def _admissible(fitting: list[Diagnosis], kernel: Kernel, needed: float) -> list[Diagnosis]:
    """Drop the operations that the log rules out: by a name, or by candidates that disagree."""
    named = [one for one in fitting if one.operation.name == _name(kernel) is not None]
    if _believed(named, needed):
        return named
    if any(one.off == "candidate" for one in fitting) and reference_is_corroborated(kernel):
        return [one for one in fitting if one.off != "reference"]
    return fitting


def _with_rivals(fits: list[Diagnosis], fitting: list[Diagnosis], needed: float) -> list[Diagnosis]:
    """Add the operations that may be the kernel although they fit by fewer bits.

    The bits say how much a side's values vary, not how likely it is to be the right one: stale
    output of a short sum outscores the true result of a long one. So an operation that gives the
    other side disputes the blame, unless a simulated fault gives that side much more closely.
    """
    if not fits:
        return fits
    best = fits[0]
    others = [one for one in fitting if all(one.operation != fit.operation for fit in fits)]
    opposed = [
        one
        for one in others
        if one.off not in (best.off, "both") and one.bits >= best.fault_bits - TIE_BITS
    ]
    if opposed:
        return disputed([*fits, *opposed])
    weak = [one for one in others if one.bits < needed and one.off == best.off]
    return [*fits, *(one for one in weak if _miss(one) < _miss(best) / 2)]


def _miss(fit: Diagnosis) -> float:
    """Return how far the side that fits is from the truth."""
    return (fit.candidate if fit.off == "reference" else fit.reference).max_rel or 0.0


def _name(kernel: Kernel) -> str | None:
    return kernel.name or (parse_instruction(kernel.hlo).name if kernel.hlo else None)


def _rank(operation: Operation, kernel: Kernel) -> tuple[bool, bool, int, bool]:
    """Of operations with the same values, the one to report sorts first."""
    return (
        not is_tested(operation, kernel),
        operation.name != _name(kernel),
        _ROLES.index(operation.role),
        operation.source_line is None,
    )


def _preferred(found: list[Diagnosis], kernel: Kernel) -> list[Diagnosis]:
    """Put first the operations of the kind that the reporting component tests."""
    # A dot from before fusion, or the cuBLAS call that took a fusion's place, repeats that fusion.
    sides = {one.off for one in found if is_tested(one.operation, kernel)}
    best = max((one.bits for one in found if is_tested(one.operation, kernel)), default=0.0)
    if any(one.accounted and is_tested(one.operation, kernel) for one in found):
        sides = {one.off for one in found}  # and the dot alone is what a missing step leaves
    kept = [
        one
        for one in found
        if is_tested(one.operation, kernel) or one.off not in sides or one.bits > best + _RIVAL_BITS
    ]
    return sorted(kept, key=lambda one: _rank(one.operation, kernel))


def _distinct(fits: list[Diagnosis]) -> list[Diagnosis]:
    """Later passes write one computation in other ways, such as with its bitcasts hoisted."""
    if len(fits) < 2:
        return fits
    found: dict[Hashable, Diagnosis] = {}
    for fit in fits:
        reading = fit.operation.program().readings[0]
        size = reading.root.shape.size
        values = Evaluator(reading.root).output(scattered(size))
        steps = {node.opcode for node in reading.nodes} & FUNCTIONS.keys()
        found.setdefault((size, frozenset(steps), *(f"{value:.6g}" for value in values)), fit)
    return list(found.values())


def _could_be(operation: Operation, kernel: Kernel) -> bool:
    blocks = [block for block in kernel.blocks if block.indices]
    return is_tested(operation, kernel) and any(
        all(b.indices[-1] < shape.size and holds(shape.dtype, b.identity) for b in blocks)
        for shape in operation.result.arrays()
    )
