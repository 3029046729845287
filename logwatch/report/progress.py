"""Progress bars on standard error, drawn only on a terminal and only for long stages."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from logwatch.report.terminal import printable

if TYPE_CHECKING:
    import rich.progress

#: Shorter work shows no bar, which would only flicker and delay the start by loading rich.
_BAR_AFTER_SECONDS = 0.5
READING = "Reading"


@contextmanager
def stages() -> Iterator[Callable[[str, int, int | None], None] | None]:
    """Yield a callback that takes a stage's title, the work done and the work in all.

    Yield None if standard error is not a terminal.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    due = time.monotonic() + _BAR_AFTER_SECONDS
    bars: dict[str, rich.progress.Progress] = {}
    with ExitStack() as stack:

        def update(title: str, done: int, total: int | None) -> None:
            if title not in bars and time.monotonic() >= due:
                stack.close()
                bars[title] = stack.enter_context(_new_bar(in_bytes=title == READING))
                bars[title].add_task(title, total=total)
            if bar := bars.get(title):
                bar.update(bar.task_ids[0], completed=done, total=total)

        yield update


@contextmanager
def activity() -> Iterator[Callable[[str], None] | None]:
    """Yield a callback that shows what is being done, for work of unknown length.

    Yield None if standard error is not a terminal.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TimeElapsedColumn(), progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(
        progress.SpinnerColumn(), *columns, console=Console(stderr=True), transient=True
    ) as line:
        task = line.add_task("", total=None)
        yield lambda text: line.update(task, description=printable(text), refresh=True)


def _new_bar(*, in_bytes: bool) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    amounts = [progress.DownloadColumn(), progress.TransferSpeedColumn()]
    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        *(amounts if in_bytes else [progress.TaskProgressColumn()]),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
