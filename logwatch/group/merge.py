"""Merge blocks into kernels, on proof only: the same HLO, the same name, or the same values."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from logwatch.group.fingerprint import Fingerprint
from logwatch.group.identity import (
    block_ids,
    computation_id,
    content_order,
    exact_id,
    hlo_key,
    identified_by,
)
from logwatch.model.kernel import AssertionBlock, Block, Kernel

#: Shared values merge two blocks when chance would do so less than once in 2**10 times over all
#: the blocks there are.
PROOF_BITS = 10.0
#: Coarse values are shared by many kernels. Blocks come sorted, so their own is among the latest.
_MAX_RIVALS = 8
MAX_ALIASES = 64


@dataclass(slots=True, eq=False)
class _Cluster:
    blocks: list[Block]
    fingerprint: Fingerprint
    #: The computation, where HLO fixes it.
    computation: str | None
    merged_into: "_Cluster | None" = None

    def root(self) -> "_Cluster":
        cluster = self
        while cluster.merged_into:
            cluster = cluster.merged_into
        return cluster

    def bits_shared(self, other: "_Cluster") -> float | None:
        """Return the evidence that both are one kernel, or None if they cannot be."""
        if self.computation and other.computation:
            return math.inf if self.computation == other.computation else None
        return self.fingerprint.bits_shared(other.fingerprint)

    def absorb(self, other: "_Cluster") -> None:
        self.blocks += other.blocks
        self.fingerprint.absorb(other.fingerprint)
        self.computation = self.computation or other.computation
        other.blocks, other.fingerprint, other.merged_into = [], self.fingerprint, self


def group(blocks: Iterable[Block]) -> list[Kernel]:
    """Return the kernels in order of first sight. The order of the blocks does not matter."""
    subjects: defaultdict[str, list[Block]] = defaultdict(list)
    for block in blocks:
        subjects[block.subject if isinstance(block, AssertionBlock) else ""].append(block)
    by_evidence = _clusters(subjects.pop("", []))
    return _kernels([*by_evidence, *subjects.values()])


def _clusters(blocks: list[Block]) -> list[list[Block]]:
    needed = PROOF_BITS + math.log2(max(len(blocks), 1))
    named: defaultdict[Hashable, list[_Cluster]] = defaultdict(list)
    valued: defaultdict[int, list[_Cluster]] = defaultdict(list)
    clusters = []
    for block in sorted(blocks, key=content_order):
        computation, label = hlo_key(block)
        fingerprint = Fingerprint.of(block)
        cluster = _Cluster([block], fingerprint, computation)
        clusters.append(cluster)
        # Names repeat between modules, so values that differ overrule a name.
        same = (content_order(block)[:3], block.check) if block.indices else None
        names = [named[block.source, key] for key in (computation, label, same) if key]
        # Keyed by hash to save memory: a collision only adds a rival, which is then refused.
        near = [
            valued.get(hash((block.source, key)), ())
            for key in fingerprint.search_keys(with_neighbours=True)
        ]
        homes = [
            valued[hash((block.source, key))]
            for key in fingerprint.search_keys(with_neighbours=False)
        ]
        for lists, threshold in ((names, 0.0), (near, needed)):
            rivals = dict.fromkeys(r.root() for found in lists for r in found[-_MAX_RIVALS:])
            for rival in rivals:
                bits = None if rival is cluster else rival.bits_shared(cluster)
                if bits is not None and bits >= threshold:
                    rival.absorb(cluster)
                    cluster = rival
        for found in (*names, *homes):
            if not found or found[-1].root() is not cluster:
                found.append(cluster)
    return [cluster.blocks for cluster in clusters if cluster.blocks]


def _kernels(groups: list[list[Block]]) -> list[Kernel]:
    kernels = []
    for blocks in groups:
        blocks.sort(key=content_order)
        # The best evidence gives the id: HLO, then values, then a name.
        ranked = sorted(blocks, key=lambda block: (not hlo_key(block)[0], not block.indices))
        choices = [block_ids(block) for block in ranked[: MAX_ALIASES + 1]]
        ids = [*(own[0] for own in choices), *(near for own in choices for near in own[1:])]
        first, *aliases = dict.fromkeys(ids)
        kernels.append(Kernel(first, aliases[:MAX_ALIASES], identified_by(blocks), blocks))
    # Ids come from rounded values, which two kernels can share. Those two go by all their digits.
    owners = Counter(kernel.id for kernel in kernels)
    for kernel in kernels:
        if owners[kernel.id] > 1:
            kernel.aliases = [kernel.id, *kernel.aliases][:MAX_ALIASES]
            kernel.id = exact_id(kernel.blocks[0])
    return sorted(kernels, key=lambda kernel: (kernel.origin, kernel.id))


def joined(kernels: Sequence[Kernel], computation: str | None, *, by_hlo: bool) -> Kernel:
    """Return a kernel with the same Block objects. The ids that it replaces become its aliases.

    Its id is that of the HLO which the log prints, or else of the computation if that is known, or
    else of the member whose first block starts lowest.
    """
    members = sorted(kernels, key=lambda kernel: content_order(kernel.blocks[0]))
    blocks = sorted((block for kernel in members for block in kernel.blocks), key=content_order)
    printed = [k.id for k in members if any(hlo_key(block)[0] for block in k.blocks)]
    computed = [computation_id(blocks[0], computation)] if computation else []
    ids = [*printed, *computed, *(k.id for k in members), *(a for k in members for a in k.aliases)]
    first, *aliases = dict.fromkeys(ids)
    # Every id that a report or a metric may have shown stays, however many there are.
    kept = aliases[: max(MAX_ALIASES, len(members) + 1)]
    return Kernel(first, kept, "hlo" if by_hlo else identified_by(blocks), blocks)
