"""Choose the advice that a kernel's report gives."""

from logwatch.faults.registry import OUT_OF_BOUNDS_WRITE, find_fault
from logwatch.judge.evidence import KernelEvidence
from logwatch.judge.gaps import jobs_in
from logwatch.judge.log_rules.verdict import KernelJudgement
from logwatch.judge.risk import Assessment, is_no_result
from logwatch.model.kernel import Kernel
from logwatch.model.report import Report, Verdict
from logwatch.xla.flags import release
from logwatch.xla.remedies import AUTOTUNER_VERSIONS, Symptom, Versions, narrowed, steps_for

#: How to check a whole step. Most logs do not show their framework, and those get both ways.
_IN_JAX = (
    "run logwatch check-step MODULE:NAME, where NAME() returns your jitted step and its arguments, "
    "or in Python print(logwatch.check_step(step, *args))."
)
_IN_TENSORFLOW = (
    "run one step with CUDA_VISIBLE_DEVICES= and compare its outputs and gradients with the GPU's."
)
_IN_ANY_FRAMEWORK = f"{_IN_JAX} Outside JAX, compare one step with a CPU's."

SETTLE_IT = f"Settle it: {_IN_ANY_FRAMEWORK}"
NAME_THE_FUSION = (
    "Name the kernel: rerun under logwatch run, or with jax 0.9.1 and later set "
    "XLA_FLAGS=--xla_gpu_dump_autotune_logs_to=autotune.txt, which lists each fusion's failed "
    "configurations. Earlier versions keep only the last module's there."
)
GET_WHOLE_LOG = "Look for the rest of the log: the line after the samples says what XLA did."
GET_THE_HEADING = "Look for the line before this one: it says which library wrote out of bounds."
UPDATE_LIBRARIES = "Update cuDNN if it was a convolution, and otherwise CUDA and jax or TensorFlow."
FIND_THE_HLO = (
    "Name the convolution: the line after its summary holds its HLO, but is missing here."
)
RAISE_PRECISION = "Try JAX_DEFAULT_MATMUL_PRECISION=highest, and keep such sums in float32."
REGAIN_SPEED = "If the job is slower for it, upgrade jax or TensorFlow, or report it with this log."
UPGRADE = "Upgrade jax or TensorFlow. If it stays, report it with this log and an XLA dump."
GET_A_DUMP = (
    "Find the kernel and the wrong side: rerun with XLA_FLAGS='--xla_dump_to=DIR "
    "--xla_dump_hlo_pass_re=triton-gemm-rewriter', then explain with --dump DIR."
)
GET_A_WHOLE_DUMP = (
    "Find the wrong side: rerun under logwatch run with JAX_ENABLE_COMPILATION_CACHE=false, or "
    "give --dump the whole folder of a rerun with XLA_FLAGS='--xla_dump_to=DIR "
    "--xla_dump_hlo_pass_re=triton-gemm-rewriter'."
)
MEASURE_THE_HARM = f"Measure the harm: {_IN_ANY_FRAMEWORK}"
CHECK_THE_JOB = f"Check the whole job, as a candidate wrote NaN or nothing: {_IN_ANY_FRAMEWORK}"


def next_steps(
    kernel: Kernel, judgement: KernelJudgement, assessment: Assessment, found: KernelEvidence
) -> list[str]:
    """Return what to do, the most useful first."""
    steps = _steps(kernel, judgement, assessment, found)
    fault = find_fault(judgement.verdict.fault)
    # A bug's own advice always applies. That for a loss of precision is one of the remedies.
    if fault and fault.kind != "rounding" and fault.advice_for_xla:
        return [fault.advice_for_xla, *steps]
    return steps


def _steps(
    kernel: Kernel, judgement: KernelJudgement, assessment: Assessment, found: KernelEvidence
) -> list[str]:
    verdict = judgement.verdict
    components = kernel.components
    if assessment.at_risk == "no":
        if is_no_result(verdict, sum(block.non_finite for block in kernel.blocks)):
            return [CHECK_THE_JOB, UPGRADE]
        return [REGAIN_SPEED] if verdict.kind == "bug" else []
    if "verifier" in components or kernel.fields.gave_up:
        return [UPGRADE]
    if not components and verdict.fault == OUT_OF_BOUNDS_WRITE.name:
        return [GET_THE_HEADING, SETTLE_IT, UPDATE_LIBRARIES]
    steps = _remedies(kernel, verdict, found)
    has_values = any(block.indices for block in kernel.blocks)
    autotuned_fusion = not {"gemm_fusion", "unified"}.isdisjoint(components)
    is_open = verdict.wrong_side == "unknown" or not (found.name or kernel.name or kernel.hlo)
    dump_helps = has_values and is_open and verdict.evidence != "hlo" and not found.had_dump
    if dump_helps and kernel.blocks[0].source == "xla":
        steps.append(GET_A_DUMP)
    # One operation fits, but the side that is off may be the result of one that the dump lacks.
    if (
        verdict.evidence == "hlo"
        and not found.truth
        and len(found.details.get("could_be", ())) == 1
    ):
        steps.append(GET_A_WHOLE_DUMP)
    steps.append(MEASURE_THE_HARM if found.truth and assessment.at_risk == "yes" else SETTLE_IT)
    if "conv" in components and not kernel.hlo and not found.hlo:
        steps.append(FIND_THE_HLO)
    if not components:
        steps.append(GET_WHOLE_LOG)
    if verdict.kind == "undetermined" and "steady_shortfall" in verdict.patterns:
        steps.append(RAISE_PRECISION)
    if autotuned_fusion and verdict.patterns == ["no_values"]:
        steps += steps_for(Symptom.NO_VALUES, _possible_versions(kernel))
    if autotuned_fusion and not has_values and kernel.identified_by == "nothing":
        steps.append(NAME_THE_FUSION)
    if verdict.kind == "bug":
        steps.append(UPGRADE)
    return steps


def fit_to_jobs(report: Report) -> None:
    """Keep only the advice for the jobs' framework and versions of jax, where those are known."""
    _fit_to_tensorflow(report)
    stated = [job.get("jaxlib", "") for job in jobs_in(report.inputs).values()]
    known = [(*release(one), 0, 0)[:3] for text in stated for one in text.split(", ")]
    if known and (0, 0) not in known:
        for kernel in report.kernels:
            kernel.next_steps = narrowed(_checking_by(_IN_JAX, kernel.next_steps), known)


def _fit_to_tensorflow(report: Report) -> None:
    logs = {one.file for one in report.inputs if one.environment.get("framework") == "tensorflow"}
    for kernel in report.kernels if logs else ():
        # A watcher's inputs are runs, and not files.
        if logs.issuperset(kernel.detail("run") or [kernel.first_seen.file]):
            kernel.next_steps = _checking_by(_IN_TENSORFLOW, kernel.next_steps)


def _checking_by(way: str, steps: list[str]) -> list[str]:
    return [step.replace(_IN_ANY_FRAMEWORK, way) for step in steps]


def _remedies(kernel: Kernel, verdict: Verdict, found: KernelEvidence) -> list[str]:
    """Return the settings that keep the job off the side that is at fault."""
    fault = find_fault(verdict.fault)
    steps = []
    if verdict.kind == "rounding":
        # Without true values, the fault rests on a pattern, and gets only the general advice.
        own_advice = fault.advice_for_xla if fault and found.truth else None
        steps.append(own_advice or RAISE_PRECISION)
    if verdict.wrong_side == "unknown":
        return steps
    problem = None
    if "conv" in kernel.components or found.is_convolution:
        if fault and fault.convolution_advice:
            steps.append(fault.convolution_advice)
        elif verdict.kind == "bug" and found.truth:
            problem = Symptom.WRONG_CUDNN_ALGORITHM
    else:
        problem = _cublas_problem(kernel, verdict.wrong_side)
    return steps + (steps_for(problem, _possible_versions(kernel)) if problem else [])


def _cublas_problem(kernel: Kernel, wrong_side: str) -> Symptom | None:
    components = kernel.components
    if "gemm" in components and wrong_side == "candidate":
        return Symptom.WRONG_LATER_CUBLAS_ALGORITHM
    if "gemm" in components:
        return Symptom.WRONG_FIRST_CUBLAS_ALGORITHM
    if wrong_side != "reference" or kernel.fields.is_majority_vote:
        return None
    # The unified autotuner tunes everything, and the candidates' back ends show what this was.
    # The reference of other fusions is XLA's own emitter, and that of a convolution is cuDNN.
    backends = {backend.upper() for backend in kernel.fields.backends}
    if "gemm_fusion" in components or "TRITON" in backends:
        return Symptom.WRONG_CUBLAS_FOR_FUSION
    if backends and backends <= {"CUBLAS", "CUBLASLT"}:
        return Symptom.WRONG_FIRST_CUBLAS_ALGORITHM
    return None


def _possible_versions(kernel: Kernel) -> list[Versions]:
    """Return the versions of jax that can have printed a kernel's messages."""
    ranges = [AUTOTUNER_VERSIONS.get(name) for name in kernel.components]
    if AUTOTUNER_VERSIONS["unified"] in ranges:
        if kernel.fields.has_value_report:
            return [Versions(first=(0, 11, 1))]
        if kernel.fields.has_vote:
            return [Versions(first=(0, 10, 1))]
    return [versions for versions in ranges if versions] or [Versions()]
