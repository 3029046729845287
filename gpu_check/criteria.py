"""Decide what held, from a capture and from the JSON that logwatch's commands print.

The GPU is taken to be sound, so every provoked mismatch is rounding. A step holds only on what was
seen: with nothing to look at, it is "not shown".
"""

from collections.abc import Iterable
from typing import Any

from gpu_check.capture import JOB_FILE, Capture
from gpu_check.job import PROGRAMS
from gpu_check.outcomes import Outcome

Json = dict[str, Any]


def capture_outcome(capture: Capture, *, is_for_gpu: bool) -> Outcome:
    """Say whether the job ran, formed the intended fusions, and computed the right result."""
    result, program = capture.result, PROGRAMS[capture.program]
    if not result:
        return Outcome("failed", f"the job did not finish: {capture.finished.ending}")
    fusions, wanted = capture.gemm_fusions(), len(program.matmuls)
    parts = [f"{fusions} of {wanted} GEMM fusions formed"] if is_for_gpu else []
    if result.error is None:
        parts.append("compiled, but not run")
    else:
        parts.append(f"the output is within {result.error:.1g} of float64")
    if result.error is not None and not result.error <= program.agreement:
        return Outcome("failed", f"the job's output is off by {result.error:.2g}")
    return Outcome("not shown" if is_for_gpu and not fusions else "held", "; ".join(parts))


def mismatch_outcome(capture: Capture, *, can_tighten: bool) -> Outcome:
    if count := capture.mismatches():
        return Outcome("held", f"{count} at the tolerance {capture.tolerance:g}")
    if not (capture.result and capture.result.is_from_gpu):
        return Outcome("not shown", "XLA's autotuner compares only in a job that runs on a GPU")
    if not can_tighten:
        return Outcome("failed", "this XLA has none of the known flags for its tolerance")
    return Outcome("not shown", f"XLA logged none, even at the tolerance {capture.tolerance:g}")


def explain_outcome(report: Json, mismatches: int) -> Outcome:
    """Say whether ``explain`` read the mismatches, and raised no false alarm."""
    totals, kernels = report["totals"], report["kernels"]
    if totals["unparsed"]:
        return Outcome("failed", f"{totals['unparsed']} of XLA's lines were not understood")
    if totals["comparisons"] != mismatches:
        return Outcome("failed", f"it read {totals['comparisons']} of {mismatches} mismatches")
    if not mismatches:
        return Outcome("not shown", "it ran, but there was no mismatch to explain")
    for kernel in kernels:
        if (verdict := kernel["verdict"])["kind"] == "bug":
            return Outcome("failed", f"it calls {_name(kernel)} a bug: {verdict['reason']}")
    kinds = _distinct(kernel["verdict"]["kind"] for kernel in kernels)
    risks = _distinct(kernel["at_risk"] for kernel in kernels)
    return Outcome("held", f"{mismatches} read; kernels: {len(kernels)}, {kinds}; at risk: {risks}")


def values_outcome(report: Json, capture: Capture) -> Outcome:
    """Say whether the logged values are those that logwatch computes from the dump."""
    if not capture.has_values():
        version = capture.result.jax if capture.result else ""
        why = f"jax {version} printed no values" if capture.mismatches() else "none were logged"
        return Outcome("not shown", why)
    kernels = [kernel for kernel in report["kernels"] if kernel["samples"]]
    if not kernels:
        return Outcome("failed", "XLA printed values, and explain read none")
    errors = []
    for kernel in kernels:
        if kernel["verdict"]["evidence"] != "hlo" or not kernel["truth"]:
            return Outcome("failed", f"no fusion in the dump gives the values of {_name(kernel)}")
        samples = [sample for sample in kernel["samples"] if sample["truth"] is not None]
        own = [_error_of_nearer_side(sample) for sample in samples]
        # A narrow accumulator is further off, and counts if its simulation gave the same values.
        limit = PROGRAMS[capture.program].agreement
        if not own or not (all(error <= limit for error in own) or kernel["truth"]["accounted"]):
            worst = max(own, default=float("nan"))
            return Outcome("failed", f"both sides of {_name(kernel)} are off, by {worst:.2g}")
        if not all(
            line.startswith(JOB_FILE) for line in kernel["details"].get("source_line", [""])
        ):
            return Outcome("failed", f"the values fit, but {_name(kernel)} has no line of the job")
        errors += own
    return Outcome("held", f"{len(errors)} values are within {max(errors):.1g} of the recomputed")


def _error_of_nearer_side(sample: Json) -> float:
    true = float(sample["truth"])
    errors = [
        abs(float(sample[side]) - true) / (abs(true) or 1) for side in ("candidate", "reference")
    ]
    return min(error if error >= 0 else float("inf") for error in errors)


def fix_outcome(report: Json, mismatches: int, *, has_file: bool) -> Outcome:
    """Say whether ``fix`` accounted for every kernel, and wrote a file only if it said so."""
    if has_file != bool(report["file"]):
        return Outcome("failed", "its report and its file disagree on whether there are pins")
    if not mismatches:
        return Outcome("not shown", "it ran, but there was no mismatch to fix")
    if not (report["kernels"] or report["cleared"]):
        return Outcome("failed", "it saw none of the mismatches")
    if left := next((kernel for kernel in report["kernels"] if kernel["why_not"]), None):
        return Outcome("not shown", f"it left {_name(left)} open: {left['why_not']}")
    return Outcome("held", f"{len(pins_in(report))} pinned, {report['cleared']} not at risk")


def pins_in(report: Json) -> list[Json]:
    return [pin for kernel in report["kernels"] for pin in kernel["pins"]]


def rerun_outcome(pins: list[Json], before: Capture, after: Capture) -> Outcome:
    """Say whether a job that was run again obeyed its pins, by XLA's own output alone."""
    ran = capture_outcome(after, is_for_gpu=True)
    if ran.status == "failed" or not after.result:
        return Outcome("failed", f"with the pins, {ran.detail}")
    tiles = sum("block_m" in pin["config"] for pin in pins)
    if after.result.triton_kernels < tiles:
        return Outcome("failed", f"{after.result.triton_kernels} of {tiles} tiles were compiled")
    # A pinned fusion is not tuned, and so cannot mismatch as it did at the same tolerance.
    if after.mismatches() >= before.mismatches():
        return Outcome("failed", "XLA tuned the pinned fusions again")
    return Outcome("held", f"XLA obeyed {len(pins)}, and the job's output is right")


def confirm_outcome(report: Json) -> Outcome:
    """Say whether ``explain`` sees that the pins which XLA obeyed took effect."""
    if not (pins := report["pins"]):
        return Outcome("failed", "explain lists no pin")
    if other := next((pin for pin in pins if pin["state"] != "took_effect"), None):
        return Outcome("failed", f"explain calls a pin {other['state']}: {other['reason']}")
    return Outcome("held", f"explain says that {len(pins)} took effect")


def step_outcome(report: Json) -> Outcome:
    detail = f"a sound step, on {report['backend']}: affected is {report['affected']}"
    if report["affected"] == "no":
        return Outcome("held", detail)
    detail += f". {report['reason']}"
    return Outcome("failed" if report["affected"] == "yes" else "not shown", detail)


def replay_outcome(report: Json, *, is_for_gpu: bool) -> Outcome:
    """Say whether each fusion ran through both sides, and was found to be at worst imprecise."""
    replays = report["replays"]
    if broken := next((one for one in replays if one["error"]), None):
        return Outcome("failed", f"{broken['name']}: {broken['error']}")
    if not is_for_gpu:
        return Outcome("held", f"{len(replays)} ran on the CPU, without Triton or cuBLAS")
    for one in replays:
        if not (found := one["conclusion"]):
            return Outcome("failed", f"{one['name']} did not run on the GPU")
        if found["kind"] not in (None, "rounding"):
            return Outcome("failed", f"{one['name']} is called {found['kind']}: {found['reason']}")
    tiles = sum(bool(one["candidate"]["tile"]) for one in replays)
    again = sum(bool(one["candidate"]["logged_values"]) for one in replays)
    return Outcome(
        "held",
        f"{len(replays)} ran through Triton and cuBLAS, {tiles} with the tile that failed; "
        f"{again} gave Triton's logged values",
    )


def _name(kernel: Json) -> str:
    return str(kernel["name"] or kernel["id"])


def _distinct(words: Iterable[str]) -> str:
    return " or ".join(sorted(set(words)))
