"""Fill the templates. They escape everything but the style sheet and the scripts."""

import base64
import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from logwatch.model.report import KernelReport, Report
from logwatch.model.words import KIND_ORDER, RISK_ORDER
from logwatch.report import reproducer
from logwatch.report.figures.drawing import WIDTH, Figure
from logwatch.report.figures.positions import positions_figure
from logwatch.report.figures.rounding import rounding_figure
from logwatch.report.figures.values import values_figure
from logwatch.report.terminal import printable
from logwatch.report.view import explain as told
from logwatch.report.view import overview, phrases
from logwatch.report.view.explain import Dossier
from logwatch.report.view.samples import label_of, sample_table, shown_samples

#: So few kernels are all open from the start.
ALL_OPEN = 3
_PACKAGE = "logwatch.report.html"
_RUNGS = ("log", "recovered", "hlo", "replay")


class Live(NamedTuple):
    """A page that a watcher serves. It fetches a kernel's details when they are asked for."""

    #: What the page is narrowed to.
    run: str | None
    kernel: str | None


def render_html(dossier: Dossier, *, limit: int | None = None, live: Live | None = None) -> str:
    """Return the page. A ``live`` one has the details of only the kernels with an excerpt."""
    report = dossier.report
    kernels = report.kernels[:limit]
    style, script = _assets(live is not None)
    changed = told.changes_listed(report.changes) if report.changes else []
    page = (
        _environment()
        .get_template("page.html")
        .render(
            dossier=dossier,
            report=report,
            kernels=kernels,
            ids={kernel.id: phrases.short_name([kernel]) for kernel in kernels},
            risks=Counter(kernel.at_risk for kernel in kernels),
            related={id_: one.kernels for one in report.findings for id_ in one.kernels},
            changed=changed,
            regressed={change.id: word for word, change in changed if change.regressed},
            is_open=len(kernels) <= ALL_OPEN,
            noun="test" if kernels and all(map(phrases.is_test, kernels)) else "kernel",
            live=live,
            policy=policy(live is not None),
            style=Markup(style),
            script=Markup(script),
        )
    )
    # In ASCII, so that it is the same whatever the encoding of standard output.
    return page.encode("ascii", "xmlcharrefreplace").decode()


@cache
def policy(live: bool) -> str:
    """Return the Content-Security-Policy: the page's own style and script, and nothing else."""
    style, script = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in _assets(live)
    )
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        "img-src data:; base-uri 'none'; form-action 'none'" + "; connect-src 'self'" * live
    )


@cache
def _assets(live: bool) -> tuple[str, str]:
    def joined(*names: str) -> str:
        return "\n".join(files(_PACKAGE).joinpath(name).read_text("utf-8") for name in names)

    return joined("page.css", "kernel.css"), joined("page.js", *["live.js"] * live)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(_PACKAGE, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        told=told,
        overview=overview,
        phrases=phrases,
        figures=_figures,
        sample_table=sample_table,
        sort_keys=_sort_keys,
        searchable=_searchable,
        checksum=_checksum,
        ABOUT_REPRODUCER=reproducer.ABOUT,
        WIDTH=WIDTH,
    )
    return environment


def _visible(value: object) -> object:
    """Spell out controls and direction marks, which could make a line read as another."""
    if type(value) is not str or value.isprintable():
        return value
    return "\n".join(map(printable, value.split("\n")))


def _figures(kernel: KernelReport) -> Sequence[Figure]:
    samples = shown_samples(kernel)
    labels, verdict = [label_of(kernel, sample) for sample in samples], kernel.verdict
    is_guess = (verdict.evidence, verdict.wrong_side) == ("recovered", "unknown")
    values = values_figure(samples, labels, is_guess=is_guess)
    return values, rounding_figure(kernel, samples), positions_figure(kernel)


def _sort_keys(kernel: KernelReport) -> dict[str, float | str]:
    """An error that is not known has no key, and sorts last either way."""
    error, evidence = kernel.error, kernel.verdict.evidence
    size = 1e308 if error.non_finite else error.max_rel
    if size is None and error.max_abs and kernel.samples:
        size = 1e307  # against a reference of zero
    return {
        "risk": RISK_ORDER[kernel.at_risk],
        "verdict": f"{KIND_ORDER[kernel.verdict.kind]} {told.verdict(kernel)}",
        "evidence": _RUNGS.index(evidence) if evidence in _RUNGS else -1,
        "error": size if size is not None and math.isfinite(size) else "",
        "failed": kernel.comparisons,
    }


def _searchable(kernel: KernelReport) -> str:
    """Return what the filter finds besides the text of the kernel's row."""
    words = [kernel.source, kernel.name or "", kernel.dtype or "", phrases.source(kernel)]
    return " ".join([*words, *kernel.verdict.patterns, *kernel.detail("run")])


def _checksum(kernel: KernelReport, report: Report) -> str:
    """A live page keeps a kernel as it is for as long as this stays the same."""
    shown = (kernel, phrases.environment(kernel, report))
    return f"{zlib.crc32(ascii(shown).encode()):x}"
