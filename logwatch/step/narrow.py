"""Shrink a list of operations that fail together to the fewest that still do.

It knows nothing of jax. A fault need not stay when more operations are added, because they change
the fusion, so every step keeps a set that was itself seen to fail.
"""

from collections.abc import Callable, Iterator, Sequence

Operations = tuple[int, ...]


def narrow(
    operations: Operations,
    fails: Callable[[Operations], bool],
    producers: Sequence[Sequence[int]],
) -> Iterator[Operations]:
    """Yield ever smaller sets that fail. No single operation can be left out of the last one.

    ``producers[i]`` are the operations whose results operation ``i`` reads.
    """
    while len(operations) > 1:
        half = next(filter(fails, halves(operations)), None)
        if half is None:
            break
        yield (operations := half)
    if len(operations) <= 2:
        return

    # The fault needs both halves. Find where it ends, and keep what leads there.
    good, bad = len(operations) // 2, len(operations)
    whole = operations
    while bad - good > 1:
        middle = (good + bad) // 2
        if fails(whole[:middle]):
            bad = middle
            yield (operations := whole[:middle])
        else:
            good = middle
    for near in _neighbourhoods(operations, producers):
        if len(near) < len(operations) and fails(near):
            yield (operations := near)
            break
    yield from _without_chunks(operations, fails)


def halves(operations: Operations) -> tuple[Operations, Operations]:
    middle = len(operations) // 2
    return operations[:middle], operations[middle:]


def _neighbourhoods(
    operations: Operations, producers: Sequence[Sequence[int]]
) -> Iterator[Operations]:
    """Yield the last operation with its producers to a depth of 1, 2, 4 and so on."""
    members, reached, edge = set(operations), {operations[-1]}, {operations[-1]}
    depth = 0
    while edge:
        edge = {p for i in edge for p in producers[i] if p in members} - reached
        reached |= edge
        depth += 1
        if not edge or depth.bit_count() == 1:
            yield tuple(sorted(reached))


def _without_chunks(
    operations: Operations, fails: Callable[[Operations], bool]
) -> Iterator[Operations]:
    """Leave out ever smaller runs of operations, as delta debugging does."""
    size = len(operations) // 2
    while size:
        start, before = 0, len(operations)
        while start < len(operations):
            rest = operations[:start] + operations[start + size :]
            if rest and fails(rest):
                yield (operations := rest)
            else:
                start += size
        if size > 1 or len(operations) == before:
            size //= 2
