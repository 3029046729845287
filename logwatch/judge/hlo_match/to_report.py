"""Turn diagnoses into the evidence that a kernel's report is made from."""

from collections.abc import Iterable

from logwatch.judge.evidence import KernelEvidence
from logwatch.judge.hlo_match.diagnosis import Diagnosis
from logwatch.judge.hlo_match.shapes import as_matmul, summary
from logwatch.judge.log_rules.verdict import KernelJudgement
from logwatch.model.report import Recovered, Truth
from logwatch.model.words import DetailName
from logwatch.xla.hlo import Operation

#: Longer HLO is left out of the report, and longer lists of names are cut, to keep it readable.
_MAX_HLO = 64_000
_MAX_LISTED = 16


def evidence_from(diagnosis: Diagnosis, odds_bits: float) -> KernelEvidence:
    """Return the verdict and the true values, which every stage after ``log`` gives."""
    found = KernelEvidence(
        judgement=KernelJudgement(diagnosis.verdict, diagnosis.covers_all),
        dtype=diagnosis.dtype,
    )
    if not diagnosis.in_doubt:
        odds = round(odds_bits, 1)
        found.truth = Truth(diagnosis.candidate, diagnosis.reference, diagnosis.accounted, odds)
        found.values = diagnosis.truth
    return found


def for_one_operation(
    diagnosis: Diagnosis, copies: list[Operation], odds_bits: float
) -> KernelEvidence:
    """Add the name, shapes and source of the one computation that fits."""
    operation = diagnosis.operation
    found = evidence_from(diagnosis, odds_bits)
    found.name, found.recovered = operation.name, as_matmul(operation)
    if found.recovered:
        found.recovered.odds_bits = round(odds_bits, 1)
    found.hlo = operation.text if len(operation.text) <= _MAX_HLO else None
    stated: dict[DetailName, str | None] = {
        "operation": summary(operation),
        "op_name": operation.op_name,
        "source_line": operation.source_line,
        "library_line": operation.library_line,
        "dump_file": operation.file,
    }
    found.details = {key: [value] for key, value in stated.items() if value}
    equivalents = [one for one in copies if one.role == operation.role]
    if names := _listed(one.name for one in equivalents if one.name != operation.name):
        found.details["same_computation"] = names
    if lines := _listed(
        o.source_line for o in equivalents if o.source_line != operation.source_line
    ):
        found.details["other_source_lines"] = lines
    return found


def for_several_operations(fits: list[Diagnosis], odds_bits: float) -> KernelEvidence:
    """Give the verdict that several computations share, and the sizes that they agree on."""
    found = evidence_from(fits[0], odds_bits)
    found.details["could_be"] = _listed(
        f"{fit.operation.name}: {summary(fit.operation)}" for fit in fits
    )
    if lines := _listed(fit.operation.source_line for fit in fits):
        found.details["source_line"] = lines
    if lines := _listed(fit.operation.library_line for fit in fits):
        found.details["library_line"] = lines
    if any(fit.in_doubt for fit in fits):
        # Neither the true values nor the sizes are known.
        found.truth, found.values = None, {}
        return found
    matmuls = [as_matmul(fit.operation) for fit in fits]
    known = [one for one in matmuls if one]
    if len(known) == len(matmuls) and len({one.dtype for one in known}) == 1:
        m, k, n = (
            sizes[0] if len(set(sizes)) == 1 else None
            for sizes in zip(*((one.m, one.k, one.n) for one in known), strict=True)
        )
        found.recovered = Recovered(m, k, n, known[0].dtype, round(odds_bits, 1))
    return found


def _listed(names: Iterable[str | None]) -> list[str]:
    return sorted(set(filter(None, names)))[:_MAX_LISTED]
