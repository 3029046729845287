"""The evidence stage ``hlo``: kernels judged by the HLO in their log, or in a dump."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from logwatch.group.merge import joined
from logwatch.judge.evidence import KernelEvidence
from logwatch.judge.hlo_match import to_report
from logwatch.judge.hlo_match.diagnosis import Diagnosis, diagnose, is_tested
from logwatch.judge.hlo_match.matching import HloMatch, match_dumped, match_printed
from logwatch.judge.log_rules.defects import reference_is_corroborated
from logwatch.judge.stages import JudgedKernel, StageResult, VerdictCache
from logwatch.model.kernel import Kernel
from logwatch.model.report import Notice
from logwatch.model.words import Side
from logwatch.xla.coverage import Coverage
from logwatch.xla.dumps import Dump
from logwatch.xla.hlo import Operation

#: Skipped files and unsupported operations are named up to this many, and then counted.
_MAX_NAMED = 20
_NO_HLO = (
    "The dump holds no fusion, library call, dot or convolution. Make one with "
    "XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_pass_re=triton-gemm-rewriter', with the "
    "compilation cache off."
)
_NOT_FOUND = (
    "No operation in the dump gives the logged values of {}. The dump may be from another program "
    "or jax version, or lack the fusions that lost to cuBLAS: "
    "--xla_dump_hlo_pass_re=triton-gemm-rewriter keeps those."
)
_NEITHER = (
    "neither side has this operation's true values: both may be wrong, or this release may fill "
    "its test inputs otherwise"
)
_UNFINISHED = (
    "The dump was not searched to its end, as it and the log are both large. Pass only the files "
    "of the module that failed."
)


class _MatchedKernel(NamedTuple):
    """A kernel, with the one computation that was chosen for it."""

    kernel: Kernel
    fit: Diagnosis
    copies: list[Operation]
    tried: int
    coverage: Coverage


class HloStage:
    def __init__(self, dumps: Sequence[str]) -> None:
        self._dump = Dump(dumps) if dumps else None
        self._matches: VerdictCache[HloMatch] = VerdictCache()
        self._joint_diagnoses: VerdictCache[Diagnosis | None] = VerdictCache()

    @property
    def dump(self) -> Dump:
        """The dump as it was at the last run, which is empty if none was given."""
        return self._dump or Dump(())

    def run(self, kernels: Sequence[JudgedKernel]) -> StageResult:
        """Match the open kernels. One that stays open gets what HLO suggests, or why it cannot."""
        judged, notices = self._judge([one.kernel for one in kernels if one.is_open])
        return StageResult([*(one for one in kernels if not one.is_open), *judged], notices)

    def _judge(self, kernels: Sequence[Kernel]) -> StageResult:
        if self._dump and self._dump.refresh():
            self._matches, self._joint_diagnoses = VerdictCache(), VerdictCache()
        matches = self._matches.of_all(kernels, self._match)
        known = _known_failures(kernels, matches)
        groups: defaultdict[tuple[str, str], list[_MatchedKernel]] = defaultdict(list)
        result = StageResult([], self._notices(matches))
        for kernel, match in zip(kernels, matches, strict=True):
            chosen = _chosen(match, known)
            if chosen is not None:
                member = _MatchedKernel(
                    kernel, match.fits[chosen], match.copies[chosen], match.tried, match.coverage
                )
                groups[kernel.blocks[0].source, _computation(member.fit)].append(member)
            elif match.fits:
                odds = match.fits[0].bits - math.log2(match.tried)
                found = to_report.for_several_operations(match.fits, odds)
                is_weak = _is_weak(match.fits, kernel)
                result.kernels.append(JudgedKernel(kernel, found, is_settled=not is_weak))
            else:
                result.kernels.append(JudgedKernel(kernel, self._why_unmatched(match)))
        for (_, key), members in groups.items():
            kernel, found = self._join(members, key)
            is_weak = _is_weak([member.fit for member in members], kernel)
            result.kernels.append(JudgedKernel(kernel, found, is_settled=not is_weak))
        return result

    def _match(self, kernels: Sequence[Kernel]) -> list[HloMatch]:
        printed = [match_printed(kernel) for kernel in kernels]
        rest = [kernel for kernel, match in zip(kernels, printed, strict=True) if match is None]
        dumped = iter(match_dumped(rest, self._dump) if self._dump and rest else ())
        return [match or next(dumped, HloMatch()) for match in printed]

    def _join(self, members: list[_MatchedKernel], key: str) -> tuple[Kernel, KernelEvidence]:
        """Make one kernel of those that are one computation, and diagnose it as a whole."""
        best = max(members, key=lambda member: (member.fit.bits, member.kernel.id))
        kernel, fit = joined([member.kernel for member in members], key, by_hlo=True), best.fit
        if len(members) > 1:
            whole = self._joint_diagnoses.of(
                kernel,
                lambda: diagnose(fit.operation, kernel, "hlo", best.coverage, both_wrong=True),
            )
            fit = whole or fit
        found = to_report.for_one_operation(fit, best.copies, fit.bits - math.log2(best.tried))
        found.had_dump = self._dump is not None
        return kernel, found

    def _why_unmatched(self, match: HloMatch) -> KernelEvidence:
        found = KernelEvidence(had_dump=self._dump is not None)
        if match.unsupported:
            found.details["unsupported"] = [
                _describe_unsupported(*pair) for pair in match.unsupported[:_MAX_NAMED]
            ]
        elif match.is_printed:
            found.details["not_reproduced"] = [_NEITHER]
        return found

    def _notices(self, matches: list[HloMatch]) -> list[Notice]:
        missed = [match for match in matches if not (match.fits or match.is_printed)]
        unsupported = Counter(
            _describe_unsupported(*pair)
            for match in missed
            for pair in match.unsupported[:_MAX_NAMED]
        )
        messages = [
            f"{what}, which logwatch cannot evaluate. If that is a kernel that failed, its verdict "
            "rests on lower evidence."
            for what, _ in unsupported.most_common(_MAX_NAMED)
        ]
        gaps = []
        if self._dump:
            skipped = self._dump.skipped
            causes = [
                f"Skipped {file} in the dump: {cause}." for file, cause in skipped[:_MAX_NAMED]
            ]
            if skipped[_MAX_NAMED:]:
                causes.append(f"Skipped {len(skipped) - _MAX_NAMED:,} more files in the dump.")
            messages += causes
            # What was skipped matters only while it could settle some kernel.
            if missed or any(fit.in_doubt for match in matches for fit in match.fits):
                gaps = causes
            if not all(match.complete for match in matches):
                messages.append(_UNFINISHED)
            elif missed and not self._dump.operations:
                messages.append(_NO_HLO)
            elif missed:
                messages.append(
                    _NOT_FOUND.format("one kernel" if len(missed) == 1 else "some kernels")
                )
        return [Notice(message, 1, None, gap=message in gaps) for message in messages]


def _computation(fit: Diagnosis) -> str:
    return fit.operation.program().key


def _is_weak(fits: list[Diagnosis], kernel: Kernel) -> bool:
    """Say whether the search may overrule these fits.

    A dot from before fusion may be just the part of the kernel that a faulty side computed.
    """
    return not any(fit.accounted or is_tested(fit.operation, kernel) for fit in fits)


def _known_failures(kernels: Sequence[Kernel], matches: list[HloMatch]) -> set[tuple[str, Side]]:
    """Return the computations that are known to have failed, each with the side that is off."""
    known = set()
    by_reference: defaultdict[str, list[Kernel]] = defaultdict(list)
    for kernel, match in zip(kernels, matches, strict=True):
        if len(match.fits) == 1 and not match.fits[0].in_doubt:
            known.add((_computation(match.fits[0]), match.fits[0].off))
        keys = [_computation(fit) for fit in match.fits if fit.off == "candidate"]
        if len(keys) == 1:
            by_reference[keys[0]].append(kernel)
    # Each tile size starts to fail at another index, so one operation's blocks come as several
    # kernels.
    for key, alike in by_reference.items():
        if len(alike) > 1 and reference_is_corroborated(joined(alike, None, by_hlo=False)):
            known.add((key, "candidate"))
    return known


def _chosen(match: HloMatch, known: set[tuple[str, Side]]) -> int | None:
    """Return the only fit, or the only one of several that another kernel is known to be.

    Where either side could be the right one, the reference decides: it is the same in all of a
    kernel's comparisons, while an unwritten candidate holds the results of an earlier kernel.
    """
    shown = [
        number
        for number, fit in enumerate(match.fits)
        if (_computation(fit), fit.off) in known and (fit.off == "candidate" or not fit.in_doubt)
    ]
    return shown[0] if len(shown) == 1 else None


def _describe_unsupported(operation: Operation, what: str) -> str:
    where = f" in {operation.file}" if operation.file else ""
    return f"{operation.name or 'the operation'}{where} holds {what}"
