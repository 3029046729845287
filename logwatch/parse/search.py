"""Search for many literals at once."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import itemgetter

from ahocorasick_rs import BytesAhoCorasick, MatchKind

#: For each hit, from left to right: the literal's number within its pass, its start and its end.
Hits = Sequence[tuple[int, int, int]]
Search = Callable[[bytes], Hits]
hit_start = itemgetter(1)

#: The library's fastest SIMD search takes this many literals, so more take several passes. A pass
#: costs about 0.09 CPU seconds a GB, where a single search for 66 literals costs over 2.
_LITERALS_PER_PASS = 32
#: In a text with more characters than this, a list of every hit could take much memory.
_MAX_LISTED_TEXT = 4096


def searcher(literals: Sequence[bytes]) -> Search:
    """Return a search for any number of literals. Of two that overlap, it may give only one."""
    searches = passes(literals)
    return lambda data: merged([search(data) for search in searches])


def passes(literals: Sequence[bytes]) -> list[Search]:
    """Split the literals, in order, among as few fast searches as will hold them."""
    return [
        BytesAhoCorasick(
            literals[first : first + _LITERALS_PER_PASS], matchkind=MatchKind.LeftmostFirst
        ).find_matches_as_indexes
        for first in range(0, len(literals), _LITERALS_PER_PASS)
    ]


def merged(hits_by_pass: Iterable[Hits]) -> Hits:
    return sorted(chain.from_iterable(hits_by_pass), key=hit_start)


def presence(literals: list[str]) -> Callable[[str], tuple[str, ...]]:
    """Return a function that gives the literals that occur in a text, overlapping or not."""
    search = BytesAhoCorasick([literal.encode() for literal in literals]).find_matches_as_indexes

    def present(text: str) -> tuple[str, ...]:
        if len(text) > _MAX_LISTED_TEXT:
            return tuple(literal for literal in literals if literal in text)
        hits = search(text.encode(errors="ignore"), overlapping=True)
        return tuple([literals[hit[0]] for hit in hits])

    return present
