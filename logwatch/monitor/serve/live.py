"""The watcher's report in each form. This runs in the server's threads, and only on request."""

import threading
import time
import zlib
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from logwatch.model.report import KernelReport, Report
from logwatch.model.words import RISK_ORDER
from logwatch.monitor.serve.blind_spots import watcher_troubles
from logwatch.monitor.serve.snapshot import Snapshot
from logwatch.monitor.serve.snapshot_report import report_of
from logwatch.monitor.settings import Settings
from logwatch.report.excerpt import excerpt_of
from logwatch.report.forms import MAX_REPRODUCERS, Form, render_text, reproducers_of
from logwatch.report.json import render_json
from logwatch.report.markdown import MAX_IN_FULL, render_markdown
from logwatch.report.terminal import Page
from logwatch.report.text import WIDTH
from logwatch.report.view.explain import Dossier, Opening, leaders_first, opening_of
from logwatch.report.view.overview import RISK_WORDS
from logwatch.report.view.phrases import count

#: However fast kernels come, a page is made again no sooner than leaves it this share of the time.
_SHARE = 0.1
_MAX_PAUSE = 30.0
_KEPT_PAGES, _KEPT_BYTES = 16, 8 << 20
_GAPS_AT_THE_TOP = 3
_UNKNOWN_KERNEL = (
    "Its run may have expired, or another watcher may follow that job. This says nothing about "
    "whether the job is at risk."
)


class Query(NamedTuple):
    run: str | None = None
    kernel: str | None = None
    everything: bool = False


class _Made(NamedTuple):
    state: Hashable
    body: bytes
    version: str
    renew_at: float


class Reports:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        #: One report at a time, as each takes memory.
        self._making = threading.Lock()
        self._pages: dict[Query, _Made] = {}

    def export(self, snapshot: Snapshot, query: Query, form: Form) -> bytes:
        """Return the report as text, JSON or Markdown."""
        with self._making:
            report = self._report(snapshot, query)
            if form is Form.JSON:
                return "".join(render_json(report)).encode()
            if form is Form.TEXT:
                return _text(report, query, _opening(snapshot, report, query)).encode()
        kernels = leaders_first(report)[: None if query.everything else MAX_IN_FULL]
        opening = _opening(snapshot, report, query)
        if report.kernels:  # the page has words of its own for this, with links
            opening = opening._replace(lead=f"{opening.lead} {_scope(query)}")
        dossier = self._dossier(report, opening, kernels)
        with self._making:
            return render_markdown(dossier, everything=query.everything).encode()

    def page(self, snapshot: Snapshot, query: Query) -> tuple[bytes, str]:
        """Return the live page, and a tag that changes whenever it does."""
        from logwatch.report.html.page import ALL_OPEN, Live, render_html

        state = _state(snapshot)
        with self._making:
            made, started = self._pages.get(query), time.thread_time()
            # One kernel's page is cheap, and must not be older than the row that it is asked for.
            is_early = made and not query.kernel and time.monotonic() < made.renew_at
            if made and (made.state == state or is_early):
                return made.body, made.version
            report = self._report(snapshot, query)
        in_full = query.everything or len(report.kernels) <= ALL_OPEN
        opening = _opening(snapshot, report, query)
        dossier = self._dossier(report, opening, report.kernels if in_full else [])
        with self._making:
            body = render_html(dossier, live=Live(query.run, query.kernel)).encode()
            pause = min(_MAX_PAUSE, (time.thread_time() - started) / _SHARE)
            if opening.tone == "no":  # an all-clear is never served once it is out of date
                pause = 0.0
            made = _Made(state, body, f'"{zlib.crc32(body):x}"', time.monotonic() + pause)
            self._keep(query, made)
        return made.body, made.version

    def _keep(self, query: Query, made: _Made) -> None:
        pages = self._pages
        pages.pop(query, None)
        while pages and (
            len(pages) >= _KEPT_PAGES or sum(len(one.body) for one in pages.values()) > _KEPT_BYTES
        ):
            del pages[min(pages, key=lambda other: not other.kernel)]
        pages[query] = made

    def _report(self, snapshot: Snapshot, query: Query) -> Report:
        against = self._settings.baseline or "the workload's earlier runs"
        factor = self._settings.regression_factor
        return report_of(snapshot, against, factor, query.run, query.kernel)

    def _dossier(
        self, report: Report, opening: Opening, kernels: Sequence[KernelReport]
    ) -> Dossier:
        excerpts = {kernel.id: excerpt_of(kernel) for kernel in kernels}
        return Dossier(report, opening, excerpts, reproducers_of(kernels, MAX_REPRODUCERS))


def _opening(snapshot: Snapshot, report: Report, query: Query) -> Opening:
    opening = opening_of(report)
    if query.kernel and not report.kernels:
        return Opening("This watcher holds no such kernel.", "unknown", _UNKNOWN_KERNEL)
    if not report.inputs:
        whose = "of this run" if query.run else "yet"
        return Opening(f"No mismatch found: this watcher has read no log {whose}.", "unknown", "")
    # The reader must not have to scroll to learn why the answer may change.
    gaps = [notice.message for notice in report.notices if notice.gap][:_GAPS_AT_THE_TOP]
    opening = opening._replace(
        lead=" ".join([opening.lead, *gaps] if report.kernels else [*gaps, opening.lead])
    )
    if not report.kernels and report.totals.comparisons:
        return Opening(
            "At risk: unknown. There are mismatches without a verdict.", "unknown", " ".join(gaps)
        )
    if not query.kernel:
        return opening
    # An alert leads to one kernel, whose "At risk: no" must not pass for the job's.
    runs = {run for kernel in report.kernels for run in kernel.detail("run")}
    others = {
        row.summary.ids[0]: row.summary.at_risk
        for row in snapshot.series.pages
        if row.run in runs and RISK_ORDER[row.summary.at_risk] < RISK_ORDER[report.at_risk]
    }
    if not others:
        return opening
    worst = min(others.values(), key=RISK_ORDER.__getitem__)
    some = count(sum(risk == worst for risk in others.values()), "other kernel")
    whose = "its runs have" if len(runs) > 1 else "its run has"
    own = RISK_WORDS[report.at_risk]
    headline = f"This kernel is {own}, but {whose} {some} {RISK_WORDS[worst]}."
    return opening._replace(headline=headline, tone=worst)


def _scope(query: Query) -> str:
    parts = [f"kernel {query.kernel}"] * bool(query.kernel) + [f"run {query.run}"] * bool(query.run)
    return f"This covers only {' of '.join(parts)}." if parts else ""


def _text(report: Report, query: Query, opening: Opening) -> str:
    page = Page(WIDTH, False)
    if opening.headline != opening_of(report).headline:
        page.paragraph(opening.headline)
        if not report.kernels:
            page.paragraph(opening.lead)
            return str(page)
    text = render_text(report, everything=query.everything or bool(query.kernel))
    if not (scope := _scope(query)):
        return text
    page.paragraph(scope)
    return f"{page}\n{text}"


def _state(snapshot: Snapshot) -> Hashable:
    """Return what a page depends on. A log that only grows does not change it."""
    runs = tuple(
        (run.name, run.unparsed, *run.environment.items(), *run.notices, *run.forgotten.values())
        for run in snapshot.facts
    )
    return snapshot.series, runs, tuple(watcher_troubles(snapshot.health))
