"""Cut a view down to what fits in a GitHub issue, and say in its footer what was left out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from logwatch.report.markdown import (
    answer_markdown,
    entry_markdown,
    fold_markdown,
    section_markdown,
)
from logwatch.report.view.model import (
    Block,
    Bullets,
    Code,
    Entry,
    Notes,
    ReportView,
    Section,
    Span,
    Table,
    Text,
    plain,
)
from logwatch.report.view.phrases import count

T = TypeVar("T")

#: The most characters that GitHub takes in an issue. Bytes are counted, which are never fewer.
LIMIT = 65_536
#: Kept free for the footer.
_FOOTER_BYTES = 1000
# No single list or block of code may crowd out the kernels.
_MAX_LIST_ITEMS = 30
_MAX_LIST_BYTES = LIMIT // 5
_MAX_CODE_CHARACTERS = 16_000
#: An allowance for the bars, spaces and backticks around a cell.
_CELL_MARKUP_BYTES = 8


def within_limit(view: ReportView) -> ReportView:
    """Return as much of a view as fits.

    Room goes first to the answer and to the notes after the entries, which qualify the rest. The
    sections before the entries come next, and then the entries, each followed by its attachments.
    """
    budget = _Budget()
    if view.answer:
        budget.spend(answer_markdown(view.answer), "opening")
    after = budget.sections(view.after_entries)
    before = budget.sections(view.before_entries)
    entries = budget.entries(view.entries)
    budget.left_out[view.entry_noun] += len(view.entries) - len(entries) + view.entries_left_out
    footer = list(view.footer)
    if left_out := [count(number, noun) for noun, number in budget.left_out.items() if number]:
        notice: Text = [
            Span("Left out", "strong"),
            f", to stay within GitHub's {LIMIT:,} characters: {', '.join(left_out)}. ",
            Span("logwatch explain --all", "code"),
            " includes everything.",
        ]
        footer.insert(0, notice)
    return view._replace(before_entries=before, entries=entries, after_entries=after, footer=footer)


class _Budget:
    """Keeps parts while there is room for their Markdown, and counts the others by their nouns."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self._room = LIMIT - _FOOTER_BYTES

    def spend(self, markdown: str, noun: str | None = None) -> bool:
        """Take room for a part and the blank line after it. Return whether there was enough."""
        size = len(markdown.encode()) + 2
        if size <= self._room:
            self._room -= size
            return True
        if noun:
            self.left_out[noun] += 1
        return False

    def sections(self, sections: Iterable[Section]) -> list[Section]:
        cut = (section._replace(blocks=self._cut(section.blocks)) for section in sections)
        return [section for section in cut if self.spend(section_markdown(section), section.noun)]

    def entries(self, entries: Iterable[Entry]) -> list[Entry]:
        """Stop at the first entry that does not fit, so that no milder one takes its place."""
        kept = []
        for number, whole in enumerate(entries, 1):
            entry = whole._replace(blocks=self._cut(whole.blocks))
            if not self.spend(entry_markdown(number, entry)):
                break
            cut = (fold._replace(blocks=self._cut(fold.blocks)) for fold in entry.attachments)
            folds = [fold for fold in cut if self.spend(fold_markdown(fold), fold.noun)]
            kept.append(entry._replace(attachments=folds))
        return kept

    def _cut(self, blocks: Iterable[Block]) -> list[Block]:
        return [self._shortened(block) for block in blocks]

    def _shortened(self, block: Block) -> Block:
        match block:
            case Table(rows=rows, noun=str(noun)):
                return block._replace(rows=self._first(rows, rows, noun))
            case Bullets(items=items, noun=str(noun)):
                return block._replace(items=self._first(items, ([one] for one in items), noun))
            case Notes(items=notes, noun=str(noun)):
                return block._replace(items=self._first(notes, ([one] for one in notes), noun))
            case Code(text=text, noun=str(noun)) if len(text) > _MAX_CODE_CHARACTERS:
                self.left_out[noun] += 1
                rest = f"[{len(text) - _MAX_CODE_CHARACTERS:,} more characters]"
                return block._replace(text=f"{text[:_MAX_CODE_CHARACTERS]}\n{rest}")
        return block

    def _first(self, items: Sequence[T], cells: Iterable[Sequence[Text]], noun: str) -> Sequence[T]:
        """Return the start of a list, and at least one item. ``cells`` gives each item's texts."""
        room = _MAX_LIST_BYTES
        for number, row in enumerate(cells):
            room -= sum(len(plain(cell).encode()) + _CELL_MARKUP_BYTES for cell in row)
            if number and (room < 0 or number == _MAX_LIST_ITEMS):
                self.left_out[noun] += len(items) - number
                return items[:number]
        return items
