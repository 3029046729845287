"""Group kernels that are probably one operation into a finding.

Each tile size fails at indices of its own, so one operation's blocks often share none and cannot be
proven to be one kernel. They do come in a row, with values of one size. A finding only helps the
reader: ids, counts and verdicts stay with each kernel.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from statistics import median

from logwatch.group.fingerprint import Fingerprint
from logwatch.judge.log_rules.defects import starts_at_tile_edge
from logwatch.model.clock import seconds_apart
from logwatch.model.kernel import Kernel
from logwatch.model.report import KernelReport
from logwatch.model.source import Writer

#: Values are of like size when their ranges meet, give or take a tenth, and their medians are
#: within this ratio. Both are empirical: one operation's outputs are sums of one length.
MAX_SIZE_RATIO = 2.5
_SLACK = 1.1
#: One operation's configurations run milliseconds apart, so a pause this long starts another.
MAX_PAUSE_SECONDS = 5.0
#: XLA tries some dozens of configurations for an operation. A longer row is probably several.
MAX_KERNELS = 64


@dataclass(slots=True)
class _Finding:
    members: list[KernelReport]
    sizes: list[float]
    fingerprint: Fingerprint
    patterns: set[str]
    #: Unwritten output can hold anything (zeros, NaN, old results), so it is like every pattern.
    unwritten: bool
    clock: str

    def continues_with(self, other: "_Finding") -> bool:
        """Say whether the next kernel of the same writer is probably this operation too."""
        ours, theirs = self.members[0], other.members[0]
        components = (ours.components, theirs.components)
        return (
            len(self.members) < MAX_KERNELS
            and ours.identified_by == theirs.identified_by == "values"
            # Two matmuls that were recovered as different are different.
            and not (theirs.recovered and any(member.recovered for member in self.members))
            and ours.dtype == theirs.dtype
            and (ours.components == theirs.components or not all(components))
            and _like_size(self.sizes, other.sizes)
            and (self.unwritten or other.unwritten or bool(self.patterns & other.patterns))
            and (seconds_apart(self.clock, other.clock) or 0.0) <= MAX_PAUSE_SECONDS
            and self.fingerprint.bits_shared(other.fingerprint) is not None
        )

    def absorb(self, other: "_Finding") -> None:
        self.members += other.members
        self.sizes += other.sizes
        self.fingerprint.absorb(other.fingerprint)
        self.patterns |= other.patterns
        self.unwritten |= other.unwritten
        self.clock = other.clock


def probable_operations(judged: list[tuple[Kernel, KernelReport]]) -> list[list[KernelReport]]:
    """Group kernels, given in order of first sight. Every kernel is in exactly one group."""
    groups: list[list[KernelReport]] = []
    latest: dict[tuple[int, Writer], _Finding] = {}
    for kernel, report in judged:
        if report.assertion:
            continue
        origin = kernel.origin
        operation = _alone(kernel, report)
        previous = latest.get((origin.input, origin.writer))
        if previous and previous.continues_with(operation):
            previous.absorb(operation)
        else:
            groups.append(operation.members)
            latest[origin.input, origin.writer] = operation
    return groups + variants([report for _, report in judged if report.assertion])


def variants(reports: Iterable[KernelReport]) -> list[list[KernelReport]]:
    """Group the parametrised cases of one test that have one verdict. Other kernels stay alone."""
    groups: dict[Hashable, list[KernelReport]] = {}
    for report in reports:
        found = report.assertion
        is_variant = found and found.test and found.parameters
        key = (found.file, found.test, report.verdict.kind) if found and is_variant else report.id
        groups.setdefault(key, []).append(report)
    return list(groups.values())


def _like_size(ours: list[float], theirs: list[float]) -> bool:
    return (
        bool(ours and theirs)
        and min(ours) <= _SLACK * max(theirs)
        and min(theirs) <= _SLACK * max(ours)
        and 1 / MAX_SIZE_RATIO <= median(ours) / median(theirs) <= MAX_SIZE_RATIO
    )


def _alone(kernel: Kernel, report: KernelReport) -> _Finding:
    fingerprint = Fingerprint.of(kernel.blocks[0])
    for block in kernel.blocks[1:]:
        fingerprint.absorb(Fingerprint.of(block))
    sizes = [abs(value) for value in fingerprint.values.values() if value and math.isfinite(value)]
    return _Finding(
        members=[report],
        sizes=sizes,
        fingerprint=fingerprint,
        patterns=set(report.verdict.patterns),
        unwritten=any(starts_at_tile_edge(block.indices) for block in kernel.blocks),
        clock=kernel.origin.clock,
    )
