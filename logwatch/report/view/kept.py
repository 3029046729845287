"""What XLA kept for a kernel, and what became of the job's pins."""

from collections import Counter

from logwatch.model.autotune import Pin, PinState
from logwatch.model.report import KernelReport, Report
from logwatch.report.forms import Form
from logwatch.report.view.model import Block, Omission, Paragraph, Row, Rows, Section
from logwatch.report.view.options import ViewOptions
from logwatch.report.view.phrases import count, more_with_all
from logwatch.report.view.tunings import short_config
from logwatch.xla.results.configs import engine_name

#: How many pins are listed without --all. A results file can hold a whole model's kernels.
_MAX_PINS = 15
#: Each state's label, and its words in the summary. The worst comes first.
_STATES: dict[PinState, tuple[str, str]] = {
    "stale": ("stale", "stale"),
    "unconfirmed": ("unknown", "not confirmed"),
    "took_effect": ("in use", "took effect"),
    "spare": ("spare", "for another GPU or jax"),
}


def kept_row(kernel: KernelReport, *, is_brief: bool = False) -> Row:
    """Name the stored winner. A brief text has one that is not believed only if it could matter."""
    kept = kernel.kept
    if not kept or (is_brief and not kept.believed and kernel.kept_side == "reference"):
        return Row("Kept", "")
    config = short_config(kept.backend, engine_name(kept.config) or kept.config)
    if not kept.believed:
        return Row("Kept", f"not known. {kept.file} has {config}. {kept.reason}")
    is_in_risk = kept.runs_faulty != "unknown"
    where = "" if is_brief else f" ({kept.file})"
    return Row("Kept", f"{config}{where}" + ("" if is_in_risk else f". {kept.reason}"))


def pins_section(report: Report, options: ViewOptions) -> Section | None:
    """Say what became of each pin, or return None if the job has none."""
    if not report.pins:
        return None
    states = Counter(pin.state for pin in report.pins)
    parts = ", ".join(f"{states[s]:,} {words}" for s, (_, words) in _STATES.items() if states[s])
    files = ", ".join(dict.fromkeys(pin.file for pin in report.pins))
    summary = f"{count(len(report.pins), 'pin')} in {files}: {parts}."
    shown = sorted(report.pins, key=lambda pin: [*_STATES].index(pin.state))
    shown = shown[: options.limit(_MAX_PINS)]
    blocks: list[Block] = [
        Paragraph(summary, "bad" if states["stale"] or states["unconfirmed"] else "good"),
        Rows([Row(_STATES[pin.state][0], _about(pin)) for pin in shown]),
    ]
    if hidden := len(report.pins) - len(shown):
        blocks.append(Omission(more_with_all(hidden)))
    return Section("" if options.form is Form.TEXT else "Pins", blocks, "pins", "table")


def _about(pin: Pin) -> str:
    kernel = pin.name or next(iter(pin.kernels), pin.fingerprint) or "an instruction"
    config = short_config(pin.backend, engine_name(pin.config) or pin.config)
    return f"{kernel}, pinned to {config}. {pin.reason}"
