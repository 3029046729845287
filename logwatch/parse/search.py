"""Search for many literals at once."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import itemgetter
from os.path import commonprefix

from ahocorasick_rs import BytesAhoCorasick, MatchKind

#: For each hit, from left to right: the number of its stem within its pass, and where that starts
#: and ends. A stem is a literal, or what several start with.
Hits = Sequence[tuple[int, int, int]]
Search = Callable[[bytes], Hits]
hit_start = itemgetter(1)

#: The library's SIMD search takes this many stems, so more take several passes. A pass costs under
#: half a CPU second a GB, where a single search for 66 costs over 2.
_STEMS_PER_PASS = 64
#: That search goes by this many bytes, so literals that share them share one stem.
_STEM_BYTES = 4
#: It sorts the stems into this many buckets.
_BUCKETS = 16
#: In a text with more characters than this, a list of every hit could take much memory.
_MAX_LISTED_TEXT = 4096


def searcher(literals: Sequence[bytes]) -> Search:
    """Return a search for any number of literals. Of two that overlap, it may give only one."""
    searches = passes(literals)
    return lambda data: merged([search(data) for search in searches])


def passes(literals: Sequence[bytes]) -> list[Search]:
    """Split the literals, in order, among as few fast searches as will hold them."""
    by_start: dict[bytes, tuple[bytes, ...]] = {}
    for literal in literals:
        by_start[literal[:_STEM_BYTES]] = (*by_start.get(literal[:_STEM_BYTES], ()), literal)
    families = list(by_start.values())
    return [
        _search_by_stems(_dealt(families[first : first + _STEMS_PER_PASS]))
        for first in range(0, len(families), _STEMS_PER_PASS)
    ]


def _dealt(families: list[tuple[bytes, ...]]) -> list[tuple[bytes, ...]]:
    """Order the families so that similar ones share a bucket of the search.

    The library deals its patterns round the buckets in turn. Unlike ones in a bucket make it stop
    at more innocent text, which can double its time.
    """
    ordered, each = sorted(families), -(-len(families) // _BUCKETS)
    return [family for turn in range(each) for family in ordered[turn::each]]


def _search_by_stems(families: list[tuple[bytes, ...]]) -> Search:
    """Search for what each family's literals start with, and keep the hits where one follows."""
    stems = [family[0] if len(family) == 1 else _stem(family) for family in families]
    is_whole = [len(family) == 1 for family in families]
    find = BytesAhoCorasick(stems, matchkind=MatchKind.LeftmostFirst).find_matches_as_indexes

    def search(data: bytes) -> Hits:
        starts = data.startswith
        return [hit for hit in find(data) if is_whole[hit[0]] or starts(families[hit[0]], hit[1])]

    return search


def _stem(family: tuple[bytes, ...]) -> bytes:
    shared = commonprefix(family) or b""  # noqa: RUF071 (these are not paths)
    # Without its last space, a stem that leads nowhere cannot hide a literal that starts with one.
    return shared.rstrip() or shared


def merged(hits_by_pass: Iterable[Hits]) -> Hits:
    found = [hits for hits in hits_by_pass if hits]
    return found[0] if len(found) == 1 else sorted(chain.from_iterable(found), key=hit_start)


def presence(literals: list[str]) -> Callable[[str], tuple[str, ...]]:
    """Return a function that gives the literals that occur in a text, overlapping or not."""
    search = BytesAhoCorasick([literal.encode() for literal in literals]).find_matches_as_indexes

    def present(text: str) -> tuple[str, ...]:
        if len(text) > _MAX_LISTED_TEXT:
            return tuple(literal for literal in literals if literal in text)
        hits = search(text.encode(errors="ignore"), overlapping=True)
        return tuple([literals[hit[0]] for hit in hits])

    return present
