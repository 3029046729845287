"""Decide what kind of kernel a report is about, and which libraries its two sides are."""

from logwatch.judge.jobs import Job
from logwatch.model.autotune import MISMATCHES
from logwatch.model.fields import MergedFields
from logwatch.model.report import KernelReport, SideNames
from logwatch.xla.remedies import KernelKind
from logwatch.xla.results.configs import backend_title

_KINDS = {
    "conv": KernelKind.CONVOLUTION,
    "gemm": KernelKind.CUBLAS_CALL,
    "gemm_fusion": KernelKind.GEMM_FUSION,
    "triton_tilings": KernelKind.GEMM_FUSION,
}
#: What the HLO of each kind holds. A fusion comes first, as its text may hold any of the others.
_HLO_SIGNS = {
    "__triton_gemm": KernelKind.GEMM_FUSION,
    "__triton_nested_gemm_fusion": KernelKind.GEMM_FUSION,
    "__cudnn$conv": KernelKind.CONVOLUTION,
    " convolution(": KernelKind.CONVOLUTION,
    "__cublas$": KernelKind.CUBLAS_CALL,
}


def kind_of(kernel: KernelReport) -> KernelKind:
    """Return what XLA was tuning. The unified autotuner's back ends or the HLO show that."""
    if kinds := {_KINDS[name] for name in kernel.components if name in _KINDS}:
        return kinds.pop() if len(kinds) == 1 else KernelKind.OTHER
    if "verifier" in kernel.components:
        return KernelKind.OTHER
    backends = [name.upper() for name in kernel.detail("backend")]
    if any(name == "TRITON" or name.endswith("_FISSION") for name in backends):
        return KernelKind.GEMM_FUSION
    if kind := next(
        (kind for sign, kind in _HLO_SIGNS.items() if sign in (kernel.hlo or "")), None
    ):
        return kind
    if (kernel.name or "").startswith("gemm_fusion"):
        return KernelKind.GEMM_FUSION
    if backends and set(backends) <= {"CUBLAS", "CUBLASLT"}:
        return KernelKind.CUBLAS_CALL
    return KernelKind.OTHER


def side_names(kernel: KernelReport, job: Job) -> SideNames | None:
    """Name the library of each side, if that is known and tells the two apart."""
    if kernel.source != "xla" or kernel.detail("sides") == ["unknown"]:
        return None
    components = set(kernel.components) - {"redzone"}
    if components == {"verifier"}:
        return SideNames("Triton", None)
    if kind_of(kernel) is not KernelKind.GEMM_FUSION or not components:
        return None
    failed = {one.backend for t in kernel.tunings for one in t.failed if one.reason in MISMATCHES}
    candidates = set(map(backend_title, filter(None, [*kernel.detail("backend"), *failed])))
    if components == {"gemm_fusion"}:
        candidates, is_against_cublas = candidates or {"Triton"}, True
    elif components == {"unified"}:
        is_against_cublas = _is_against_cublas(kernel) and "cuBLAS" not in candidates
        if not is_against_cublas:  # the reference may then be another of Triton's tiles
            return None
    else:
        return None
    candidate = candidates.pop() if candidates in ({"Triton"}, {"cuDNN"}) else None
    reference = "cuBLAS" if is_against_cublas and not job.is_on_amd else None
    return SideNames(candidate, reference) if candidate or reference else None


def _is_against_cublas(kernel: KernelReport) -> bool:
    """Say whether the unified autotuner's reference for a GEMM fusion is known to be cuBLAS.

    A vote trusts only cuBLAS there. Without a vote, cuBLAS must be seen to have passed.
    """
    fields = MergedFields.of_details(kernel.details)
    if fields.has_vote:
        return not fields.is_majority_vote
    return any(t.winner and backend_title(t.winner.backend) == "cuBLAS" for t in kernel.tunings)
