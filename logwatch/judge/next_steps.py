"""Choose each kernel's next steps, from its finished report and what is known of its job.

A step that ends in a command has no full stop, so that the command can be copied to the line's end.
"""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from logwatch.faults import registry
from logwatch.judge.jobs import Job, Jobs
from logwatch.judge.kinds import kind_of, side_names
from logwatch.judge.risk import wrote_no_result
from logwatch.model.fields import MergedFields
from logwatch.model.report import KernelReport, Report
from logwatch.xla import flags
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT
from logwatch.xla.frameworks import JAX, UNKNOWN
from logwatch.xla.remedies import (
    UNFUSE_CONVOLUTION,
    KernelKind,
    Versions,
    remedies_for,
    restarts_for,
    worded,
)

#: The names that the steps give to the files that they ask for.
_PINS, _NEW_DUMP = "pins.txt", "xla_dump"
_DUMP_FLAGS = f"--{flags.DUMP}={_NEW_DUMP} --{flags.PASSES}=triton-gemm-rewriter"
_LOG_FLAG = f"--{flags.AUTOTUNE_LOG[0]}={_NEW_DUMP}/autotune.txt"
_VERBOSE = " ".join(map("=".join, VERBOSE_ENVIRONMENT.items()))
#: With more logs than this, a command names only the one that showed the kernel first.
_MAX_LOGS_NAMED = 3
#: No setting makes these versions print values.
_WITHOUT_VALUES = Versions((0, 9, 0), (0, 11, 1))
#: The types that a GPU may cut to TF32. None stands for one that is not known.
_WIDE_TYPES = ("f32", None)
#: The components that name a kernel in an autotune log.
_FUSION_TUNERS = frozenset({"gemm_fusion", "unified"})

GET_WHOLE_LOG = "Look for the rest of the log: the line after the samples says what XLA did."
GET_THE_HEADING = "Look for the line before this one: it says which library wrote out of bounds."
FIND_THE_HLO = (
    "Name the convolution: the line after its summary holds its HLO, but is missing here."
)
_WITHOUT_QUICK = "Find the wrong side, which logwatch fix needs: leave out --quick."
_ONLY_SAMPLES = (
    "XLA compares at compile time, on test data, and prints only the first ten failures: the "
    "maximum is a lower bound, and the median is not typical of the tensor."
)
_NO_FIX = "Turning autotuning down or off is no fix: it only hides this check."


class UserPaths(NamedTuple):
    """The logs and dumps as the user would type them. Empty where they are not known, or gone."""

    logs: Sequence[str] = ()
    dumps: Sequence[str] = ()
    #: Whether ``logwatch run`` started the job, and so has gathered all that a rerun could.
    is_run: bool = False
    #: Whether --quick kept the analysis from using HLO.
    is_quick: bool = False


def advise(report: Report, paths: UserPaths) -> None:
    """Set the report's caveats, and the side names and next steps of all but its failed tests."""
    kernels = [kernel for kernel in report.kernels if not kernel.assertion]
    jobs = Jobs(report)
    for kernel in kernels:
        job = jobs.of(kernel)
        kernel.sides = side_names(kernel, job)
        kernel.next_steps = _Adviser(kernel, job, paths).steps()
    has_samples = any(kernel.samples for kernel in kernels)
    report.caveats = [_ONLY_SAMPLES] * has_samples + [_NO_FIX] * bool(kernels)


def other_remedies(kernel: KernelReport, job: Job) -> list[str]:
    """Return what keeps a job off a kernel without a pin, each as advice that starts in lower case.

    For a job that died because every configuration failed, that is what lets it start again.
    """
    kind, side = kind_of(kernel), kernel.verdict.wrong_side
    fields, fault = (
        MergedFields.of_details(kernel.details),
        registry.find_fault(kernel.verdict.fault),
    )
    if fields.gave_up:
        remedies = restarts_for(kind, side, job.versions)
    elif kind is KernelKind.CONVOLUTION and fault and fault.is_in_epilogue:
        remedies = [UNFUSE_CONVOLUTION]
    elif kind is KernelKind.GEMM_FUSION and side == "reference" and not _blames_cublas(kernel):
        remedies = remedies_for(KernelKind.OTHER, side, job.versions)
    else:
        remedies = remedies_for(kind, side, job.versions)
    if job.is_on_amd:  # the table holds for CUDA, but any build can do without Triton
        remedies = [one for one in remedies if "triton_gemm" in "".join(one.flags)]
        remedies = remedies or remedies_for(KernelKind.OTHER, side, job.versions)
    return worded(remedies, job.versions, job.framework)


def _blames_cublas(kernel: KernelReport) -> bool:
    """Say whether a fusion's reference can be cuBLAS, and is not just other tiles of Triton's."""
    is_vote = MergedFields.of_details(kernel.details).is_majority_vote
    return not is_vote and "triton_tilings" not in kernel.components


class _Adviser:
    """Works out the steps of one kernel."""

    def __init__(self, kernel: KernelReport, job: Job, paths: UserPaths) -> None:
        self._kernel, self._job, self._paths = kernel, job, paths
        self._verdict, self._framework = kernel.verdict, job.framework
        self._fault = registry.find_fault(kernel.verdict.fault)
        self._kind = kind_of(kernel)

    def steps(self) -> list[str]:
        """Return what to do, the most useful first."""
        kernel, fault = self._kernel, self._fault
        # A bug's own advice always applies. That for a loss of precision depends on the framework.
        advice = fault.advice_for_xla if fault and fault.kind != "rounding" else None
        own = [advice] if advice else []
        if MergedFields.of_details(kernel.details).gave_up:
            return [*own, *self._to_restart()]
        if kernel.at_risk == "no":
            return [*own, *self._when_harmless()]
        if "verifier" in kernel.components:
            return [*own, self._upgrade()]
        if not kernel.components and fault is registry.OUT_OF_BOUNDS_WRITE:
            update = f"Update cuDNN if it was a convolution, or else {self._framework.package}."
            return [GET_THE_HEADING, self._check("Settle it"), update]
        steps = self._when_at_risk() if kernel.at_risk == "yes" else self._when_unsettled()
        return [*own, *steps, *([self._upgrade()] if self._verdict.kind == "bug" else [])]

    def _to_restart(self) -> Iterator[str]:
        if self._verdict.wrong_side == "reference":
            yield self._pin()
        for number, text in enumerate(other_remedies(self._kernel, self._job)):
            yield f"Or {text}" if number else f"To start the job again, {text}"
        yield self._upgrade()

    def _when_harmless(self) -> Iterator[str]:
        if wrote_no_result(self._kernel):
            yield self._check("Check the whole job, as a candidate wrote NaN or nothing")
            yield self._upgrade()
        elif self._verdict.kind == "bug":
            yield f"Nothing, unless the job is slower: then upgrade {self._framework.package}."

    def _when_at_risk(self) -> Iterator[str]:
        side = self._verdict.wrong_side
        if self._verdict.kind == "rounding":
            yield self._raise_precision()
        if side == "unknown":
            yield from self._when_either_may_be_wrong()
            return
        if side != "both":  # which leaves nothing right to pin
            yield self._pin()
        if self._verdict.kind != "rounding":  # which has its remedy above
            for number, text in enumerate(other_remedies(self._kernel, self._job)):
                is_first = not number and side == "both"
                yield text[0].upper() + text[1:] if is_first else f"Or {text}"
        yield self._check("Measure the harm")
        yield from self._missing_lines()

    def _when_either_may_be_wrong(self) -> Iterator[str]:
        """Yield the steps of a kernel at risk. No pin or flag is safe until a side is blamed."""
        kernel = self._kernel
        if self._skipped_hlo():
            yield _WITHOUT_QUICK
        elif self._can_replay() or not (kernel.hlo or kernel.detail("dump_searched")):
            yield self._pin()
        else:
            yield self._check("Measure the harm")
            (change,) = other_remedies(kernel, self._job)
            yield f"As logwatch fix can pin nothing without the wrong side, {change}"
            return
        yield self._check("Measure the harm")
        yield from self._missing_lines()

    def _skipped_hlo(self) -> bool:
        has_hlo = self._paths.dumps or self._kernel.hlo
        return bool(self._paths.is_quick and self._kernel.samples and has_hlo)

    def _when_unsettled(self) -> Iterator[str]:
        verdict = self._verdict
        if verdict.kind == "rounding":
            yield self._raise_precision()
        yield from self._more_evidence()
        yield self._check("Settle it")
        yield from self._missing_lines()
        if verdict.kind == "undetermined" and "steady_shortfall" in verdict.patterns:
            yield self._raise_precision()

    def _missing_lines(self) -> Iterator[str]:
        if "conv" in self._kernel.components and not self._kernel.hlo:
            yield FIND_THE_HLO
        if not self._kernel.components:
            yield GET_WHOLE_LOG

    def _more_evidence(self) -> Iterator[str]:
        """Yield the step that can show the wrong side, if there is one."""
        kernel, paths = self._kernel, self._paths
        if kernel.source != "xla":
            return
        if not kernel.samples:
            if self._verdict.patterns == ["no_values"] and _FUSION_TUNERS & {*kernel.components}:
                yield self._get_values()
        elif self._skipped_hlo():
            yield _WITHOUT_QUICK
        elif self._verdict.evidence == "hlo":
            # One operation fits, but the side that is off may be the result of one that is missing.
            if not kernel.truth and len(kernel.detail("could_be")) == 1:
                yield f"Find the wrong side with a whole dump: {self._rerun(is_whole=True)}"
            elif self._can_replay():
                yield self._replay()
        elif self._verdict.wrong_side == "unknown" or not (kernel.name or kernel.hlo):
            if not (kernel.detail("dump_searched") or paths.is_run):
                what = "wrong side" if kernel.name or kernel.hlo else "kernel and the wrong side"
                yield f"Find the {what}: {self._rerun()}"
            elif self._can_replay() and kernel.name:
                yield self._replay()

    def _get_values(self) -> str:
        kernel = self._kernel
        if self._can_replay() and (kernel.name or kernel.hlo):
            return self._replay()
        if all(map(_WITHOUT_VALUES.covers, self._job.versions)) or self._paths.is_run:
            replay = " --replay" * (self._kind is not KernelKind.CONVOLUTION)
            what = "This version prints no values. Name the kernel and measure it on a GPU"
            if self._paths.is_run:
                return f"{what}: add --keep to logwatch run, then explain its files with --replay."
            return f"{what}: {self._rerun_by_flags('explain', _LOG_FLAG)}{replay}"
        if self._framework is JAX:
            return f"Get the values and the kernel's name: {self._rerun()}"
        return f"Get the values: rerun with {_VERBOSE}"

    def _can_replay(self) -> bool:
        is_fusion = self._kind is KernelKind.GEMM_FUSION and not self._job.is_on_amd
        return is_fusion and bool(self._paths.dumps) and not self._kernel.replay

    def _replay(self) -> str:
        return (
            f"Measure both sides on a GPU: {self._command('explain', self._paths.dumps)} --replay"
        )

    def _rerun(self, *, is_whole: bool = False) -> str:
        if self._framework is not JAX:
            return self._rerun_by_flags("explain")
        return f"rerun as {'JAX_ENABLE_COMPILATION_CACHE=false ' * is_whole}logwatch run -- COMMAND"

    def _rerun_by_flags(self, command: str, *more: str) -> str:
        """Return how to gather a dump without ``logwatch run``, whose hook is for jax alone."""
        # A cached winner is neither tuned nor logged. Only a known cache is worth the words.
        retune = self._framework is not UNKNOWN and self._framework.retune
        setting = (
            f"XLA_FLAGS='{' '.join([_DUMP_FLAGS, *more])}'{f' and {retune}' if retune else ''}"
        )
        return f"rerun with {setting}, then {self._command(command, [_NEW_DUMP])}"

    def _pin(self) -> str:
        """Return the way to ``logwatch fix``: its command, or the rerun that gathers its inputs."""
        kernel, paths = self._kernel, self._paths
        is_side_known = self._verdict.wrong_side != "unknown"
        lead = (
            "Pin a right configuration"
            if is_side_known
            else "Find the wrong side and pin the other"
        )
        # Only the autotuners of fusions, and the unified one, list their configurations.
        lacks_log = not kernel.tunings and bool(_FUSION_TUNERS & {*kernel.components})
        if paths.dumps and (paths.is_run or not lacks_log):
            replay = " --replay" * (not is_side_known and self._can_replay())
            return f"{lead}: {self._command('fix', paths.dumps)}{replay} -o {_PINS}"
        if paths.is_run:
            return f"{lead}, as logwatch fix does: add --fix {_PINS} to this logwatch run."
        needs = (
            "an autotune log too" if paths.dumps else "a dump" + " and an autotune log" * lacks_log
        )
        if self._framework is JAX:
            rerun = f"rerun as logwatch run --fix {_PINS} -- COMMAND"
        else:
            rerun = f"{self._rerun_by_flags('fix', *[_LOG_FLAG] * lacks_log)} -o {_PINS}"
        return f"{lead}. For that, logwatch fix needs {needs}: {rerun}"

    def _command(self, name: str, dumps: Sequence[str]) -> str:
        logs = self._paths.logs
        if not logs or len(logs) > _MAX_LOGS_NAMED:
            logs = [self._kernel.first_seen.file]
        words = [_typed(log) for log in logs] + [f"--dump {_typed(dump)}" for dump in dumps]
        return f"logwatch {name} {' '.join(words)}"

    def _raise_precision(self) -> str:
        # Without true values, the fault rests on a pattern, and the advice is only worth a try.
        fault = self._fault if self._kernel.truth else None
        if fault is registry.TF32_INPUTS:
            return f"Avoid TF32: {self._framework.full_precision}. That slows every f32 matmul."
        cost = "That slows only this operation."
        if fault is registry.NARROW_ACCUMULATOR:
            return f"Keep the sum in float32: {self._framework.wide_sum}. {cost}"
        if fault and fault.advice_for_xla:
            return fault.advice_for_xla
        if self._kernel.dtype in _WIDE_TYPES:
            return f"Try more precision: {self._framework.full_precision}. That slows f32 matmuls."
        return f"Try a sum in float32: {self._framework.wide_sum}. {cost}"

    def _check(self, aim: str) -> str:
        return f"{aim}: {self._framework.check_step}."

    def _upgrade(self) -> str:
        return f"Upgrade {self._framework.package}, or report it with --format markdown."


def _typed(path: str) -> str:
    """Return a path as a shell takes it. What came through a pipe has to be saved first."""
    if path in ("", "-") or path.startswith(("/dev/", "/proc/")):
        return "LOG"
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
