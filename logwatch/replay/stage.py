"""The evidence stage ``replay``, which judges kernels by running both sides again on a GPU."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from logwatch.judge.describe import worst_first
from logwatch.judge.log_rules.verdict import KernelJudgement
from logwatch.judge.risk import assess
from logwatch.judge.stages import JudgedKernel, StageResult
from logwatch.model.kernel import Kernel
from logwatch.model.replay import Accuracy, Replay
from logwatch.model.report import KernelReport, Notice, Verdict
from logwatch.model.words import Side
from logwatch.numerics.arrays import Array
from logwatch.replay.fusion_index import FusionIndex, ReplayTarget, short_list
from logwatch.replay.options import ReplayError, ReplayOptions, UnavailableError
from logwatch.replay.replayer import Replayer, gave_logged_values
from logwatch.replay.sides import failed_tile, has_two_sides
from logwatch.xla.hlo import HloError, Operation, operations_in
from logwatch.xla.instruction import call_target, result_shape

#: Each call replays at most this many kernels, as each takes some seconds of a GPU.
MAX_KERNELS = 16
#: This many replays are cached, each with this many elements of both outputs: 128 MB in float32.
_CACHED_REPLAYS, _CACHED_ELEMENTS = 64, 1 << 18
#: A side is blamed only if it is off by this much: a quarter of what fails XLA's comparison.
_MIN_BLAMED_ERROR = 0.025
_KEEPS_VERDICT = "keeps the verdict from lower evidence"
_NO_FUSION = "Only GEMM fusions whose HLO is known are replayed."


class ReplayStage:
    """Replays the worst kernels. It caches the results, as the watcher runs it many times."""

    def __init__(self, options: ReplayOptions) -> None:
        #: Where to look for fusions by name. It can be set between runs.
        self.dumps: Sequence[str] = ()
        self._options = options
        self._cache: dict[tuple[str, str | None], tuple[Replay, list[Array]]] = {}
        self._unavailable: str | None = None

    def run(self, kernels: Sequence[JudgedKernel]) -> StageResult:
        """Improve the reports in place."""
        judged, dumps = [(one.kernel, one.report) for one in kernels], self.dumps
        index = FusionIndex(dumps)
        ordered = sorted(judged, key=lambda pair: worst_first(pair[1]))
        cases = []
        left_out: defaultdict[str, list[str]] = defaultdict(list)
        for kernel, report in ordered:
            try:
                cases.append((kernel, report, _target(kernel, report, index)))
            except ReplayError as error:
                left_out[str(error)].append(report.name or report.id)
        messages = [
            f"{_NO_FUSION} Not replayed: {short_list(names)}, as {why}."
            for why, names in left_out.items()
        ]
        if cases[MAX_KERNELS:]:
            messages.append(f"Only the worst {MAX_KERNELS} kernels were replayed.")
        with Replayer(self._options) as replayer:
            for kernel, report, found in cases[:MAX_KERNELS]:
                try:
                    report.replay = self._replay(replayer, found)
                    _apply_verdict(kernel, report, report.replay)
                except UnavailableError as error:
                    self._unavailable = str(error)
                    messages.append(
                        f"No replay: {error}. Each kernel not yet replayed {_KEEPS_VERDICT}."
                    )
                    break
                except ReplayError as error:
                    messages.append(f"{report.name or report.id} {_KEEPS_VERDICT}: {error}.")
        return StageResult(list(kernels), [Notice(message, 1, None) for message in messages])

    def _replay(self, replayer: Replayer, found: ReplayTarget) -> Replay:
        """Replay a fusion, or compare a cached replay with newly logged values."""
        if self._unavailable:
            raise UnavailableError(self._unavailable)
        key = found.operation.text, found.tile
        last = max((index for trial in found.logged for index in trial.indices), default=0)
        if key not in self._cache or last >= _CACHED_ELEMENTS:
            replay = replayer.replay(*found)
            if len(self._cache) >= _CACHED_REPLAYS:
                del self._cache[next(iter(self._cache))]
            self._cache[key] = replay, [one[:_CACHED_ELEMENTS].copy() for one in replayer.outputs]
            return replay
        replay, outputs = self._cache[key]
        if not replay.sides:
            return replay
        dtype = found.operation.result.arrays()[0].dtype
        candidate, reference = (
            replace(side, logged_values=gave_logged_values(found.logged, n, outputs[n], dtype))
            for n, side in enumerate(replay.sides)
        )
        return replace(replay, candidate=candidate, reference=reference)


def _target(kernel: Kernel, report: KernelReport, index: FusionIndex) -> ReplayTarget:
    """Return the fusion to replay for a kernel. Raises ``ReplayError`` if there is none."""
    target = call_target(report.hlo or "") or ""
    if report.components == ["conv"] or target.startswith("__cudnn$conv"):
        raise ReplayError("replay cannot run a convolution")
    if report.components == ["gemm"]:
        raise ReplayError("replay cannot compare cuBLAS's algorithms with one another")
    if report.source == "xla" and all(block.check != "values" for block in kernel.blocks):
        raise ReplayError("no values were compared, and a replay cannot see a write out of bounds")
    if not has_two_sides(report):
        raise ReplayError("the two sides are not Triton and cuBLAS in XLA's autotuner")
    if not (operation := _operation(report, index)):
        raise ReplayError("no --dump holds one GEMM fusion with the logged values or name")
    return ReplayTarget(operation, failed_tile(report), kernel.trials())


def _operation(report: KernelReport, index: FusionIndex) -> Operation | None:
    """Take the HLO that the values matched, or else the only fusion of the kernel's name."""
    with suppress(HloError):
        for one in operations_in(report.hlo or ""):
            if one.role == "fusion" and one.contracts:
                return replace(
                    one,
                    file=next(iter(report.detail("dump_file")), None),
                    source_line=next(iter(report.detail("source_line")), None),
                    library_line=next(iter(report.detail("library_line")), None),
                )
    if not report.name:
        return None
    shapes = [result_shape(report.hlo or ""), *(tuning.shape for tuning in report.tunings)]
    shape = next(filter(None, shapes), None)
    namesakes = index.fusions(report.name, shape)
    return namesakes[0] if len(namesakes) == 1 else None


def _apply_verdict(kernel: Kernel, report: KernelReport, replay: Replay) -> None:
    """Give the report the replay's verdict.

    Raises:
        ReplayError: the replay does not settle the mismatch that was logged.
    """
    judgement = _judgement(report.verdict, replay)
    if judgement.verdict.kind != "bug" and any(block.check == "bounds" for block in kernel.blocks):
        raise ReplayError("it also wrote out of bounds, which a replay cannot see")
    assessment = assess(kernel, judgement)
    report.verdict = judgement.verdict
    report.kept_side, report.at_risk, report.risk_reason = assessment


def _can_mismatch(measured: Accuracy) -> bool:
    """Say whether a side is off by enough to have a real part in failing XLA's comparison."""
    is_slight = measured.max_rel is not None and 0 < measured.max_rel < _MIN_BLAMED_ERROR
    return bool(measured.beyond_bound and (measured.non_finite or not is_slight))


def _judgement(lower: Verdict, replay: Replay) -> KernelJudgement:
    """Return the verdict of a replay, given the one from ``lower`` evidence.

    Raises:
        ReplayError: the replay did not reproduce the logged mismatch, or does not explain it.
    """
    found, triton, cublas = replay.conclusion, replay.candidate, replay.reference
    if replay.error:
        raise ReplayError(replay.error)
    if not (found and triton and cublas):
        raise ReplayError("it was replayed on a CPU, which says nothing about Triton or cuBLAS")
    if not replay.mismatches:
        untried = "" if triton.tile else ", perhaps because the tile that failed was not forced"
        raise ReplayError(f"the mismatch did not come back on {replay.device}{untried}")
    # A side that fails only on other inputs is not the cause of this mismatch.
    blamed = [
        role
        for role, side in (("candidate", triton), ("reference", cublas))
        if _can_mismatch(side.accuracy[0]) and found.wrong_side in (role, "both")
    ]
    if not blamed or not found.kind or (found.kind == "undetermined" != lower.kind):
        raise ReplayError("the sides mismatch again, but the replay does not show why")
    side: Side = "both" if blamed[1:] else "candidate" if blamed == ["candidate"] else "reference"
    agrees = (lower.kind, lower.wrong_side) == (found.kind, side)
    if triton.logged_values is None:
        is_same = triton.same_fusion is not False
    else:
        # What an unwritten buffer holds differs from run to run, so the correct side's logged
        # values are enough if lower evidence gave the same verdict.
        right_side = cublas if side == "candidate" else triton
        is_same = bool(right_side.logged_values and agrees) or all(
            one.logged_values for one in replay.sides
        )
    if not is_same:
        raise ReplayError("the sides mismatch again, but perhaps not as they did in the log")
    reason = f"Replayed on {replay.device}. {found.reason}"
    fault = found.fault
    if agrees and lower.fault:
        fault, reason = lower.fault, f"{lower.reason} {reason}"
    is_sound = not any(one.beyond_bound for one in cublas.accuracy)
    return KernelJudgement(
        Verdict(found.kind, side, "replay", fault, lower.patterns, reason), is_sound
    )
