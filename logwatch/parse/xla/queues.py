"""Drafts in order of arrival, found by the thread that a line names."""

from collections import OrderedDict
from collections.abc import Iterator
from heapq import merge
from operator import attrgetter

from logwatch.parse.xla.drafts import Draft

_ORDER = attrgetter("order")


class DraftQueue:
    """Drafts that a later line may belong to.

    A line with a thread id can belong to a draft with the same id or with none. A line without one
    can belong to any draft.
    """

    def __init__(self) -> None:
        self._all: OrderedDict[Draft, None] = OrderedDict()
        self._by_thread: dict[str, OrderedDict[Draft, None]] = {}

    def __len__(self) -> int:
        return len(self._all)

    def add(self, draft: Draft) -> None:
        self._all[draft] = None
        self._by_thread.setdefault(draft.thread, OrderedDict())[draft] = None

    def discard(self, draft: Draft) -> None:
        if draft in self._all:
            own = self._by_thread[draft.thread]
            del self._all[draft], own[draft]
            if not own:
                del self._by_thread[draft.thread]

    def count(self, thread: str) -> int:
        return len(self._by_thread.get(thread, ()))

    def oldest_first(self, thread: str) -> Iterator[Draft]:
        if not thread:
            return iter(self._all)
        return iter(merge(*self._open_to(thread), key=_ORDER))

    def newest_first(self, thread: str) -> Iterator[Draft]:
        if not thread:
            return reversed(self._all)
        return iter(merge(*map(reversed, self._open_to(thread)), key=_ORDER, reverse=True))

    def _open_to(self, thread: str) -> list[OrderedDict[Draft, None]]:
        return [self._by_thread[name] for name in (thread, "") if name in self._by_thread]
