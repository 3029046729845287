"""Decide which side of a mismatch a stored winner is on, and whether that side is faulty."""

from collections.abc import Sequence
from typing import NamedTuple

from logwatch.faults.registry import OUT_OF_BOUNDS_WRITE
from logwatch.model.autotune import WinnerSide
from logwatch.model.report import KernelReport
from logwatch.model.words import Risk
from logwatch.xla.autotune_log.records import AutotuneEntry
from logwatch.xla.flags import release
from logwatch.xla.results.configs import config_key
from logwatch.xla.results.origin import capability_of
from logwatch.xla.results.records import StoredResult

#: From this compute capability on, the GEMM picker stores a winner but applies it only to fp8.
_PICKER_IGNORED_FROM = (8, 0)
_FP8_CALL = "__cublas$lt$matmul$f8"


class Placing(NamedTuple):
    side: WinnerSide
    #: Whether the log names this very configuration as one of the two that it compared.
    is_named: bool
    runs_faulty: Risk
    #: What the winner is, to follow "XLA kept".
    what: str


def place(
    result: StoredResult, report: KernelReport, entries: Sequence[AutotuneEntry], covers_all: bool
) -> Placing:
    """Judge a winner as if it came from the kernel's compilation.

    ``covers_all`` says whether the verdict's side is the only one at fault in every comparison.
    """
    side, is_named = _side(result, report, entries)
    verdict = report.verdict
    fault = "less precise" if verdict.kind == "rounding" else "faulty"
    what = "the candidate" if side == "candidate" else "the reference"
    which = "which is" if is_named else "and so is"
    if not is_named:
        did = "differed from" if side == "candidate" else "agreed with"
        what = f"a configuration that {did} the reference"

    def placing(runs_faulty: Risk, remark: str) -> Placing:
        return Placing(side, is_named, runs_faulty, f"{what}{remark}")

    if side == "unknown":
        return Placing(side, False, "unknown", "a configuration whose side the log does not show")
    if _is_ignored(result, report):
        return placing("unknown", ", but on this GPU it leaves the algorithm to cuBLAS")
    if verdict.wrong_side in (side, "both"):
        # A candidate is faulty for sure only if the reference is right in every comparison.
        if side == "candidate" and not covers_all:
            return placing("unknown", f", and only some candidates are shown to be {fault}")
        return placing("yes", f", {which} {fault}")
    if verdict.wrong_side == "unknown":
        return placing("unknown", ", and the wrong side is not known")
    if doubt := _why_not_right(side, is_named, report, covers_all):
        return placing("unknown", f", but {doubt}")
    return placing("no", f", {which} right")


def _side(
    result: StoredResult, report: KernelReport, entries: Sequence[AutotuneEntry]
) -> tuple[WinnerSide, bool]:
    key = config_key(result.settings)
    failed = [*report.detail("candidate_algorithm"), *report.detail("config")]
    failed += [config.settings for entry in entries for config in entry.mismatches]
    if key and key in map(config_key, failed):
        return "candidate", True
    # The pickers note in the winner itself if it mismatched.
    if result.mismatched:
        return "candidate", False
    if key and key in map(config_key, report.detail("reference_algorithm")):
        return "reference", True
    is_checked = key and report.kept_side != "unknown"
    return "reference" if is_checked else "unknown", False


def _is_ignored(result: StoredResult, report: KernelReport) -> bool:
    if "gemm" not in report.components or _FP8_CALL in result.hlo:
        return False
    return release(capability_of(result.device) or "") >= _PICKER_IGNORED_FROM


def _why_not_right(
    side: WinnerSide, is_named: bool, report: KernelReport, covers_all: bool
) -> str | None:
    """Return what keeps a winner that is not on the faulty side from being shown right."""
    verdict = report.verdict
    if not covers_all:
        return "some comparisons do not show which side was at fault"
    if verdict.fault == OUT_OF_BOUNDS_WRITE.name:
        return "the algorithm that wrote out of bounds may have damaged GPU memory"
    if side == "candidate" and not (is_named and report.truth and report.truth.accounted):
        return "its own values were not checked against the true ones"
    if side == "reference" and not is_named and verdict.kind == "rounding":
        return "it may lose precision too, by just less than XLA's tolerance"
    return None
