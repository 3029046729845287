"""Decide which matmul each kernel is.

A wrong side can be a perfect matmul of another shape, or hold what an earlier kernel left in the
buffer, so the sides of one kernel may match two.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from logwatch.faults.registry import find_fault
from logwatch.group.identity import content_order
from logwatch.judge.hlo_match.diagnosis import Diagnosis
from logwatch.judge.log_rules.defects import reference_is_corroborated, starts_at_tile_edge
from logwatch.judge.recover import blame_rules
from logwatch.judge.recover.diagnosed import diagnosis_of
from logwatch.judge.recover.matmul import Matmul
from logwatch.judge.recover.pool import MatmulMatch
from logwatch.judge.recover.series import KernelSeries
from logwatch.model.kernel import Kernel
from logwatch.model.report import Recovered
from logwatch.xla.hlo import Operation


@dataclass(slots=True)
class Recovery:
    """One recovered matmul, and the kernels that are it."""

    #: The input kernels that fit, sorted by content. They are one kernel.
    kernels: list[Kernel]
    #: The sizes, types, layouts and form. ``str(matmul)`` says them in one line.
    matmul: Matmul
    #: Set where the candidate is another matmul than the reference, and either could be the kernel.
    rival: Matmul | None
    #: The odds against a chance match are 2 ** (bits_matched - bits_searched).
    bits_matched: float
    bits_searched: float
    #: The matmul as HLO. Where a size is open, it has one that fits.
    operation: Operation
    #: Of all the kernels together. Its verdict is the one to report.
    diagnosis: Diagnosis

    @property
    def key(self) -> str:
        """Equal for equal matmuls on every host. Samples that fix another size change it."""
        text = " or ".join(sorted(str(one) for one in (self.matmul, self.rival) if one))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def recovered(self) -> Recovered:
        """For the report: None for a size that is open, or in which the rival differs."""
        own, other = self.matmul, self.rival or self.matmul
        m, k, n = (
            one if one == two else None
            for one, two in ((own.m, other.m), (own.k, other.k), (own.n, other.n))
        )
        return Recovered(m, k, n, own.dtype, round(self.bits_matched - self.bits_searched, 1))


class _Entry(NamedTuple):
    kernel: Kernel
    #: The matmul that the reference is, if any.
    reference: MatmulMatch | None
    #: That one, then those that candidates are.
    options: tuple[MatmulMatch, ...]
    #: Whether the reference holds ordinary values that no matmul found gives.
    is_open: bool


def assign(
    kernels: Iterable[tuple[Kernel, KernelSeries]], matches: Sequence[MatmulMatch]
) -> list[Recovery]:
    owner = {series: match for match in matches for series in match.members}
    by_options: defaultdict[tuple[MatmulMatch, ...], list[_Entry]] = defaultdict(list)
    for kernel, sides in sorted(kernels, key=lambda pair: content_order(pair[0].blocks[0])):
        if options := tuple(dict.fromkeys(owner[one] for one in sides.every if one in owner)):
            reference = owner.get(sides.reference) if sides.reference else None
            is_open = sides.reference is not None and reference is None
            by_options[options].append(_Entry(kernel, reference, options, is_open))
    # The last index at which each matmul is some kernel's undisputed reference.
    reach: dict[MatmulMatch, int] = {}
    for options, entries in by_options.items():
        if len(options) == 1 and (sure := [entry for entry in entries if entry.reference]):
            reach[options[0]] = max(map(_last_index, sure))
    homes: defaultdict[tuple[MatmulMatch, MatmulMatch | None], list[_Entry]] = defaultdict(list)
    for options, entries in by_options.items():
        if len(options) > 1:
            homes[_choose(options, entries, reach)] += entries
        else:
            homes[options[0], None] += [e for e in entries if not _is_leftover(e, reach)]
    found = (_recovery(*home, entries) for home, entries in homes.items() if entries)
    recoveries = sorted(filter(None, found), key=lambda recovery: recovery.key)
    _corroborate(recoveries)
    return recoveries


def _corroborate(recoveries: list[Recovery]) -> None:
    """What makes one kernel's candidates skip tiles, such as a bad build, does so to others."""
    affected = {
        kernel.origin.input
        for one in recoveries
        for kernel in one.kernels
        if one.diagnosis.verdict.wrong_side == "candidate"
        and (fault := find_fault(one.diagnosis.verdict.fault))
        and fault.is_unwritten
    }
    for one in recoveries:
        found, blocks = one.diagnosis, [b for kernel in one.kernels for b in kernel.blocks]
        is_open = found.in_doubt and not one.rival and found.verdict.kind == "bug"
        if (
            is_open
            and found.off == "candidate"
            and any(kernel.origin.input in affected for kernel in one.kernels)
            and all(b.sides_known and starts_at_tile_edge(b.indices) for b in blocks if b.indices)
        ):
            whole = replace(one.kernels[0], blocks=blocks)
            one.diagnosis = blame_rules.unwritten_like_others(found, whole)


def _choose(
    options: tuple[MatmulMatch, ...], entries: list[_Entry], reach: dict[MatmulMatch, int]
) -> tuple[MatmulMatch, MatmulMatch | None]:
    """Return the matmul of kernels whose sides match several, and a rival if one remains."""
    kernel = _merged(entries)
    held = {match: diagnosis_of(match.matmul, kernel) for match in options}
    whole = {match: found for match, found in held.items() if found and found.accounted}
    if len({found.off for found in whole.values()}) == 1:
        return next(iter(whole)), None
    first, second, *_ = whole or options
    if not whole and all(entry.reference is first for entry in entries):
        # Were the kernel the candidate's matmul, its reference would be right here and wrong there.
        is_another = all(reach.get(other, -1) >= _last_index(entries[0]) for other in options[1:])
        if reference_is_corroborated(kernel) or (is_another and _starts_at_edge(kernel)):
            return first, None
    return first, second


def _is_leftover(entry: _Entry, reach: dict[MatmulMatch, int]) -> bool:
    """Say whether a candidate's match is likely what an earlier kernel left in the buffer."""
    match = entry.options[0]
    if not entry.is_open or not (match in reach or _starts_at_edge(entry.kernel)):
        return False
    found = diagnosis_of(match.matmul, entry.kernel)
    return not (found and found.accounted)


def _recovery(
    match: MatmulMatch, rival: MatmulMatch | None, entries: list[_Entry]
) -> Recovery | None:
    kernel = _merged(entries)
    found = diagnosis_of(match.matmul, kernel)
    if not found:
        return None
    if rival:
        found = blame_rules.contested(found, match.matmul, rival.matmul)
    return Recovery(
        kernels=sorted((e.kernel for e in entries), key=lambda one: content_order(one.blocks[0])),
        matmul=match.matmul,
        rival=rival.matmul if rival else None,
        bits_matched=round(
            max(match.bits_matched, float(found.bits) if found.accounted else 0.0), 1
        ),
        bits_searched=round(match.bits_searched, 1),
        operation=found.operation,
        diagnosis=found,
    )


def _starts_at_edge(kernel: Kernel) -> bool:
    return any(starts_at_tile_edge(block.indices) for block in kernel.blocks)


def _last_index(entry: _Entry) -> int:
    return max(block.indices[-1] for block in entry.kernel.blocks if block.indices)


def _merged(entries: list[_Entry]) -> Kernel:
    blocks = [block for entry in entries for block in entry.kernel.blocks]
    return replace(entries[0].kernel, blocks=sorted(blocks, key=content_order))
