"""Group blocks into kernels, and give each kernel its id and aliases.

``group.index`` decides which blocks are one kernel.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from logwatch.group.identity import (
    block_ids,
    computation_id,
    content_order,
    exact_id,
    hlo_key,
    identified_by,
)
from logwatch.group.index import KernelIndex, KernelKeys
from logwatch.model.kernel import AssertionBlock, Block, Kernel

#: A report lists at most so many other ids of a kernel. A tile size adds up to four, so this covers
#: the usual number of tile sizes.
MAX_ALIASES = 64


def group(blocks: Iterable[Block]) -> list[Kernel]:
    """Return the kernels in order of first sight. The order of the blocks does not matter."""
    subjects: defaultdict[str, list[Block]] = defaultdict(list)
    for block in blocks:
        subjects[block.subject if isinstance(block, AssertionBlock) else ""].append(block)
    by_evidence = _clusters(subjects.pop("", []))
    return _kernels([*by_evidence, *subjects.values()])


def _clusters(blocks: list[Block]) -> list[list[Block]]:
    # Sorting makes the result independent of the order of the input. It also puts the blocks of one
    # kernel close together, which matters as the index compares only its latest candidates.
    ordered = sorted(blocks, key=content_order)
    index = KernelIndex[int](population=len(ordered))
    for number, block in enumerate(ordered):
        index.merge(number, KernelKeys.without_ids(block))
    clusters: defaultdict[int, list[Block]] = defaultdict(list)
    for number, block in enumerate(ordered):
        clusters[index.root(number)].append(block)
    return list(clusters.values())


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
    """Make one kernel of several that better evidence has shown to be one operation.

    It holds the same Block objects, and the ids that it replaces become its aliases. Its own id is
    that of the HLO which the log prints, or else of the computation if that is known, or else of
    the member whose first block starts at the lowest index.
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
