"""Know a kernel again: in another run, in a baseline, or in its own next block."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from logwatch.group.fingerprint import Fingerprint
from logwatch.group.identity import block_ids
from logwatch.group.merge import PROOF_BITS
from logwatch.model.kernel import Block

Item = TypeVar("Item", bound=Hashable)

#: As when blocks are merged, but for a fixed number of rivals, so that the answer does not depend
#: on how many kernels happen to be known.
_NEEDED_BITS = PROOF_BITS + 10
_MAX_RIVALS = 8
_MAX_IDS = 128
_MAX_VALUES = 256


@dataclass(slots=True)
class KernelKeys:
    """What a kernel is known by."""

    source: str
    ids: Sequence[str]
    fingerprint: Fingerprint
    #: Whether these may be only the first samples of a comparison, as no summary follows them.
    is_cut: bool = False

    @classmethod
    def of(cls, block: Block) -> "KernelKeys":
        is_cut = not block.fields.components
        return cls(block.source, block_ids(block), Fingerprint.of(block), is_cut)


class KernelIndex(Generic[Item]):
    """Finds items by an id or an alias, or by values that agree within their wobble."""

    def __init__(self, bits_if_cut: float) -> None:
        """A cut comparison needs only so many bits, if an item has every one of its samples."""
        self._bits_if_cut = bits_if_cut
        self._traits: dict[Item, KernelKeys] = {}
        #: By id, or by the hash of a value's key: a collision only adds a rival, which is refused.
        self._index: dict[str | int, tuple[Item, ...]] = {}

    def add(self, item: Item, traits: KernelKeys) -> None:
        """Enter an item, or more of what it is known by."""
        known = self._traits.setdefault(item, traits)
        if known is not traits:
            if len(known.ids) >= _MAX_IDS or len(known.fingerprint.values) >= _MAX_VALUES:
                return
            known.ids = list(dict.fromkeys([*known.ids, *traits.ids]))
            known.fingerprint.absorb(traits.fingerprint)
        alone = (item,)
        for key in _keys(known, with_neighbours=False):
            rivals = self._index.get(key)
            if rivals is None:
                self._index[key] = alone
            elif item not in rivals:
                self._index[key] = (*rivals[1 - _MAX_RIVALS :], item)

    def remove(self, item: Item) -> None:
        for key in _keys(self._traits.pop(item), with_neighbours=False):
            if rest := tuple(other for other in self._index.pop(key, ()) if other != item):
                self._index[key] = rest

    def find(self, traits: KernelKeys, namesakes: Iterable[Item] = ()) -> list[Item]:
        """Return the items that are this kernel, the surest first.

        ``namesakes`` have its name. Names repeat between programs, so values overrule them.
        """
        by_id = [item for id_ in traits.ids for item in self._index.get(id_, ())]
        near = (i for key in _keys(traits, with_neighbours=True) for i in self._index.get(key, ()))
        needed = dict.fromkeys(near, _NEEDED_BITS) | dict.fromkeys(namesakes, 0.0)
        by_values = [
            item
            for item, bits in needed.items()
            if item not in by_id and self._bits_shared(item, traits) >= bits
        ]
        return list(dict.fromkeys([*by_id, *by_values]))

    def _bits_shared(self, item: Item, traits: KernelKeys) -> float:
        known = self._traits.get(item)
        bits = known.fingerprint.bits_shared(traits.fingerprint) if known else None
        if known is None or bits is None:
            return -1.0
        is_part = traits.fingerprint.values.keys() <= known.fingerprint.values.keys()
        return math.inf if traits.is_cut and is_part and bits >= self._bits_if_cut else bits


def _keys(traits: KernelKeys, *, with_neighbours: bool) -> Iterable[str | int]:
    yield from traits.ids
    for key in traits.fingerprint.search_keys(with_neighbours=with_neighbours):
        yield hash((traits.source, key))
