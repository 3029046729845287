"""The view of ``logwatch fix``: what was pinned, how to load it, and what is left."""

from collections.abc import Iterator

from logwatch.model.fix import FixReport, KernelFix, Outcome, PinFile, PinnedConfig
from logwatch.model.report import KernelReport, Report
from logwatch.model.words import Risk
from logwatch.report.view import phrases
from logwatch.report.view.kernels import steps_of
from logwatch.report.view.model import (
    Answer,
    Block,
    Code,
    Entry,
    Notes,
    ReportView,
    Row,
    Section,
    Steps,
    rows_of,
)
from logwatch.report.view.phrases import count, place
from logwatch.report.view.tunings import short_config, short_time

#: The colour of the headline.
_RISKS: dict[Outcome, Risk] = {
    "fixed": "no",
    "nothing_to_fix": "no",
    "unfixed": "yes",
    "unknown": "unknown",
}
_UNCHECKED = "part of the job went unread or unchecked"


def fix_view(report: FixReport, explained: Report) -> ReportView:
    """Return the kernels, the settings, and what limits the result. ``explained`` judged them."""
    judged = {kernel.id: kernel for kernel in explained.kernels}
    sections = []
    if report.restart:
        sections.append(Section("To start the job again", [Steps(report.restart)]))
    if report.file:
        sections.append(Section("Load the pins", list(_settings(report.file))))
    notes = [Notes("Warning", report.gaps, "doubtful"), Notes("Note", report.notices)]
    is_in_doubt = report.outcome == "nothing_to_fix" and report.job_at_risk != "no"
    return ReportView(
        Answer(_headline(report), "unknown" if is_in_doubt else _RISKS[report.outcome]),
        entries=[_entry(kernel, judged[kernel.id]) for kernel in report.kernels],
        after_entries=[*sections, Section("", notes)],
    )


def _headline(report: FixReport) -> str:
    left = [kernel for kernel in report.kernels if kernel.why_not]
    at_risk = sum(kernel.at_risk == "yes" for kernel in left)
    sentences = []
    if report.restart:
        sentences.append("Not fixed: every configuration of an operation failed, with no mismatch.")
    if left:
        parts = [f"{count(at_risk, 'kernel')} at risk"] * bool(at_risk)
        parts += [f"{count(len(left) - at_risk, 'kernel')} of unknown risk"] * (len(left) > at_risk)
        sentences.append(f"Not fixed: {' and '.join(parts)}.")
    if report.file:
        pinned = count(sum(bool(kernel.pins) for kernel in report.kernels), "kernel")
        sentences.append(f"Pinned {pinned} in {report.file.path}.")
    if report.outcome == "unknown":
        lead = "More may be at risk" if report.file else "No kernel to pin, but the risk is unknown"
        sentences.append(f"{lead}: {_UNCHECKED}.")
    if report.outcome == "nothing_to_fix":
        sentences.append(_nothing_to_fix(report))
    return " ".join(sentences + ["Nothing was written."] * (not report.file))


def _nothing_to_fix(report: FixReport) -> str:
    if not report.cleared:
        text = "Nothing to fix: the logs show no autotuner mismatch."
    else:
        kernels = count(report.cleared, "kernel")
        text = f"Nothing to fix: {kernels} had a mismatch, and none is at risk."
    if report.job_at_risk != "no":
        text += " That does not clear the job, and logwatch explain says why."
    return text


def _entry(kernel: KernelFix, judged: KernelReport) -> Entry:
    name = f"{kernel.name} ({kernel.id})" if kernel.name else kernel.id
    rows = [
        Row("Source", phrases.source(judged)),
        Row("Verdict", phrases.verdict_with_fault(judged)),
        *(row for pin in kernel.pins for row in _pin_rows(pin)),
        Row("No pin", kernel.why_not or "", "bad" if kernel.at_risk == "yes" else "doubtful"),
    ]
    steps = [steps_of(kernel.next_steps, "Next")] if kernel.next_steps else []
    return Entry(f"Kernel {name} at {place(kernel.first_seen)}", [rows_of(*rows), *steps])


def _pin_rows(pin: PinnedConfig) -> Iterator[Row]:
    config = short_config(pin.backend, pin.config)
    if pin.choices > 1:
        config += f", the {'fastest' if pin.time_ns else 'first'} of {pin.choices:,} that are right"
    yield Row("Pinned", config, "good")
    yield Row("Proof", pin.reason)
    yield Row("Time", _time(pin))
    yield Row("GPU", pin.device)


def _time(pin: PinnedConfig) -> str:
    if not pin.time_ns:
        return "unknown: this autotune log does not time what XLA rejects. --replay measures it."
    if pin.time_gained_ns is None or not pin.replaced_time_ns:
        return f"{short_time(pin.time_ns)} a call. There is no time to compare that with."
    change = "no change"
    if pin.time_gained_ns:
        word = "gained" if pin.time_gained_ns > 0 else "lost"
        change = f"{short_time(abs(pin.time_gained_ns))} {word} a call"
        if (pin.identical_fusions or 1) > 1:
            change += f", in each of {pin.identical_fusions:,} identical fusions"
    kept = f"{short_time(pin.replaced_time_ns)} for {pin.replaces or 'what XLA kept'}"
    return f"{change}: {short_time(pin.time_ns)}, against {kept}"


def _settings(file: PinFile) -> Iterator[Block]:
    yield Code("\n".join(file.commands), "sh")
    steps = [
        file.cache_step,
        "Every process of the job needs these settings and the file, before it starts.",
        "XLA does not check a pinned kernel, and ignores a pin in silence after a change of GPU, "
        "jax or shape. logwatch run confirms that the pins took effect.",
    ]
    if file.kept:
        sources = f", with those of {' and '.join(file.merged)}" if file.merged else ""
        steps.append(f"The file keeps {count(file.kept, 'earlier pin')}{sources}.")
    if file.superseded:
        steps.append(f"Superseded, and kept as comments: {count(file.superseded, 'earlier pin')}.")
    yield Steps([step for step in steps if step])
    yield Notes("Warning", file.not_merged, "bad")
