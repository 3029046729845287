"""Read what Python programs print: tracebacks, test reports, and the messages inside them.

The scan still finds only the first line of each. From there on every line is needed, until the
traceback or the message ends. ``needs`` tells the parser so.
"""

from collections.abc import Callable

from logwatch.model.comparison import Comparison
from logwatch.parse.catalog import Catalog
from logwatch.parse.python.failures import Failures
from logwatch.parse.python.margins import Printed, printed
from logwatch.parse.python.matching import matcher_for
from logwatch.parse.python.runner_parser import Narrator
from logwatch.parse.python.stream_state import Story
from logwatch.parse.scan import scanner_for
from logwatch.parse.xla.pairing import WINDOW_LINES

_MAX_WRITERS = 20_000
#: Each writer that is in a traceback may put this many more lines between two of another's.
_LINES_FOR_EACH_WRITER = 20
_CROWDED_NOTICE = (
    "More writers were printing test failures at once than logwatch can follow, so some failures "
    "may lack figures or names, or count twice. Give each rank or host a file."
)
_MAX_UNLABELLED = 3


class Transcripts:
    """Hands each line to the narrator of its writer."""

    def __init__(
        self,
        catalog: Catalog,
        send: Callable[[Comparison], object],
        unparsed: Callable[[int, str], None],
        notice: Callable[[int, str], None],
    ) -> None:
        self._notice = notice
        self._catalog, self._send, self._unparsed = catalog, send, unparsed
        self._mentioned_in = matcher_for(catalog).mentioned_in
        self._has_mark = scanner_for(catalog).search_report
        #: All writers with something to remember, the longest silent first; those that need every
        #: line; and those inside a report of pytest.
        self._narrators: dict[str, Narrator] = {}
        self._following: dict[str, Story] = {}
        self._reporting: dict[str, Story] = {}
        #: The writer of the latest line that was needed.
        self._latest = ""

    def needs(self) -> tuple[int, int]:
        """Return the last line needed in any case, and the last that is if it may be a heading."""
        follow = watch = 0
        if self._following:
            follow = next(reversed(self._following.values())).line + self._patience()
        if self._reporting:
            watch = next(reversed(self._reporting.values())).session.until
        return follow, max(follow, watch)

    def add_line(self, number: int, raw: bytes, *, cued: bool) -> bool:
        """Take a line, and return whether it may have meant anything.

        What becomes of it does not depend on which other writer needed it.
        """
        self._expire(number)
        meant = False
        for piece in printed(raw, self._mentioned_in):
            key = self._key(number, piece)
            if cued or key in self._following or (key in self._reporting and self._has_mark(raw)):
                narrator = self._narrators.pop(key, None) or self._narrator(Story(piece.label))
                until = narrator.story.session.until
                narrator.take(number, piece.lines)
                self._file(key, narrator, moved=narrator.story.session.until != until)
                if not narrator.is_untouched:
                    self._latest, meant = key, True
        return meant

    def _patience(self) -> int:
        """Return how many lines of others may stand between two lines of a traceback."""
        return max(WINDOW_LINES, _LINES_FOR_EACH_WRITER * len(self._following))

    def _key(self, number: int, piece: Printed) -> str:
        """Some launchers label only the first line of a message that has several."""
        key = f"{piece.label}\n{piece.stream}"
        latest = self._following.get(self._latest)
        if piece.label or key in self._following or not latest:
            return key
        goes_on = number - latest.line <= _MAX_UNLABELLED and self._latest.endswith(key)
        return self._latest if goes_on else key

    def _narrator(self, story: Story) -> Narrator:
        if len(self._narrators) >= _MAX_WRITERS:
            key, oldest = next(iter(self._narrators.items()))
            if oldest.story.follows or oldest.story.session.part:
                self._notice(oldest.story.line, _CROWDED_NOTICE)
            oldest.finish()
            oldest.story.contexts.clear()
            self._file(key, oldest)
        return Narrator(
            story, Failures(story, self._catalog, self._send, self._unparsed, self._notice)
        )

    def _file(self, key: str, narrator: Narrator, *, moved: bool = False) -> None:
        """Put a writer where its state belongs. Each table stays in the order of expiry."""
        story = narrator.story
        self._following.pop(key, None)
        if story.follows:
            self._following[key] = story
        if moved or not story.session.part:
            self._reporting.pop(key, None)
        if story.session.part:
            self._reporting[key] = story
        if story.is_blank:
            self._narrators.pop(key, None)
        else:
            self._narrators[key] = narrator

    def _expire(self, line: int) -> None:
        while self._following:
            key, story = next(iter(self._following.items()))
            if line <= story.line + self._patience():
                break
            self._narrators[key].pause()
            self._file(key, self._narrators[key])
        while self._reporting:
            key, story = next(iter(self._reporting.items()))
            if line <= story.session.until:
                break
            self._narrators[key].leave_report()
            self._file(key, self._narrators[key])

    def flush(self) -> None:
        for key, narrator in list(self._narrators.items()):
            narrator.finish()
            self._file(key, narrator)

    def first_lines(self, line: int) -> list[int]:
        """Send what nothing from this line on can add to. Return where the rest may start."""
        self._expire(line)
        return [n for narrator in self._narrators.values() for n in narrator.story.first_lines()]

    def dump(self) -> str:
        from logwatch.parse.python.stream_rows import dump_stories  # only the watcher saves

        stories = {key: narrator.story for key, narrator in self._narrators.items()}
        return dump_stories(self._latest, stories) if stories else ""

    def load(self, saved: str) -> None:
        from logwatch.parse.python.stream_rows import load_stories

        self._latest, stories = load_stories(saved)
        for key, story in stories.items():
            self._file(key, self._narrator(story))
        by_end = sorted(self._reporting.items(), key=lambda item: item[1].session.until)
        self._reporting = dict(by_end)
