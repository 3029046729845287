"""A report in the form that was asked for."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING

from logwatch.model.report import KernelReport, Report
from logwatch.report.json import render_json
from logwatch.report.text import WIDTH, lay_out_text
from logwatch.report.view.changes import render_changes

if TYPE_CHECKING:
    from logwatch.report.view.explain import Dossier, Opening

#: A page holds the worst so many kernels, and so many of them get a reproducer.
MAX_KERNELS, MAX_REPRODUCERS = 2000, 16
#: Names are learnt from the start of so many logs, and from the lines of so many kernels.
_MAX_LEARNT = 200


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"

    @classmethod
    def of(cls, file: str | None) -> "Form":
        """Return the form that a file's name asks for."""
        suffixes = {".json": cls.JSON, ".html": cls.HTML, ".htm": cls.HTML}
        suffixes |= dict.fromkeys((".md", ".markdown"), cls.MARKDOWN)
        return suffixes.get(os.path.splitext(file or "")[1].lower(), cls.TEXT)

    @property
    def quotes(self) -> bool:
        return self in (Form.MARKDOWN, Form.HTML)


def render_text(
    report: Report, *, everything: bool = False, width: int = WIDTH, colour: bool = False
) -> str:
    text = lay_out_text(report, width=width, colour=colour, everything=everything)
    if report.changes:
        text += render_changes(report.changes, width=width, colour=colour, everything=everything)
    return text


class LogHeads(list[str]):
    """The starts of the first few logs, which ``explain`` hands over for redaction."""

    def add(self, head: str) -> None:
        if len(self) < _MAX_LEARNT:
            self.append(head)


def render(
    report: Report,
    form: Form,
    *,
    redact: bool = False,
    heads: Iterable[str] = (),
    everything: bool = False,
    text: Callable[[Report], str] | None = None,
    opening: "Opening | None" = None,
) -> Iterable[str]:
    """Return the report in pieces.

    Args:
        heads: the start of each log, from which redaction learns names.
        text: writes the text form, and ``opening`` heads the others, instead of the usual.
    """
    if form.quotes or redact:
        dossier = _dossier(report, form, heads, redact, everything, opening)
        report = dossier.report
    if form is Form.MARKDOWN:
        from logwatch.report.markdown import render_markdown

        return [render_markdown(dossier, everything=everything)]
    if form is Form.HTML:
        from logwatch.report.html.page import render_html

        return [render_html(dossier, limit=None if everything else MAX_KERNELS)]
    if form is Form.JSON:
        return render_json(report)
    return [text(report) if text else render_text(report, everything=everything)]


def reproducers_of(kernels: Iterable[KernelReport], most: int | None) -> dict[str, str]:
    from logwatch.report.reproducer import reproducer

    found: dict[str, str] = {}
    for kernel in kernels:
        if len(found) != most and (script := reproducer(kernel)):
            found[kernel.id] = script
    return found


def _dossier(
    report: Report,
    form: Form,
    heads: Iterable[str],
    redact: bool,
    everything: bool,
    opening: "Opening | None",
) -> "Dossier":
    from logwatch.report.excerpt import excerpt_of
    from logwatch.report.markdown import MAX_IN_FULL
    from logwatch.report.redact import redacted
    from logwatch.report.view.explain import Dossier, leaders_first, opening_of

    kernels = leaders_first(report) if form is Form.MARKDOWN else report.kernels
    if not (everything and form.quotes):
        most = {Form.HTML: MAX_KERNELS, Form.MARKDOWN: MAX_IN_FULL}
        kernels = kernels[: most.get(form, _MAX_LEARNT)]
    dossier = Dossier(
        report, opening or opening_of(report), {kernel.id: excerpt_of(kernel) for kernel in kernels}
    )
    if redact:
        dossier = replace(redacted(dossier, heads), is_redacted=True)
    # After the rest is redacted, and from the HLO as it was: no name may touch a script's code.
    if form.quotes:
        dossier.reproducers = reproducers_of(kernels, None if everything else MAX_REPRODUCERS)
    return dossier
