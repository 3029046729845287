"""What has changed since a baseline, for people."""

from logwatch.model.changes import Change, Changes
from logwatch.report.terminal import Page
from logwatch.report.view.phrases import count

ROWS = 15
_GONE = (
    "A kernel is also gone when its job did not report: see that the logs are whole, and that "
    "neither the compilation cache nor a newer jax has silenced the check. A test is also gone "
    "when it did not run."
)


def render_changes(changes: Changes, *, width: int, colour: bool, everything: bool) -> str:
    page = Page(width, colour)
    groups = {
        "new": changes.new,
        "worse": changes.worse,
        "better": changes.better,
        "gone": changes.gone,
    }
    counts = ", ".join(f"{len(members):,} {word}" for word, members in groups.items())
    found = count(changes.regressions, "regression") if changes.regressions else "no regression"
    page.blank()
    page.paragraph(
        f"Against {changes.baseline}: {found} ({counts}, {len(changes.unchanged):,} unchanged).",
        "red" if changes.regressions else "green",
    )
    for word, members in groups.items():
        # What is accepted must not push a regression out of sight.
        shown = sorted(members, key=lambda change: not change.regressed)
        for change in shown if everything else shown[:ROWS]:
            page.row(word, _line(change))
        if not everything and len(members) > ROWS:
            page.row(word, f"and {len(members) - ROWS:,} more, which --all lists")
    if changes.gone:
        page.paragraph(_GONE)
    return str(page)


def _line(change: Change) -> str:
    kernel = f"{change.name} ({change.id})" if change.name else change.id
    return f"{kernel}: {change.reason}" + (f". Accepted: {change.accepted}" * bool(change.accepted))
