"""The stage that gives each kernel the winner which XLA stored, and the risk that follows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from logwatch.judge.describe import judgement_of
from logwatch.judge.kept.compilation import (
    Sighting,
    StoredWinner,
    why_foreign,
    why_not_the_only,
    why_unproven,
)
from logwatch.judge.kept.sides import Placing, place
from logwatch.judge.stages import JudgedKernel, StageResult
from logwatch.judge.winner import state_winner
from logwatch.model.autotune import Kept
from logwatch.model.report import KernelReport, Notice
from logwatch.model.words import RISK_ORDER
from logwatch.xla.dumps import Dump
from logwatch.xla.hlo import Operation
from logwatch.xla.instruction import result_shape
from logwatch.xla.results.operations import Outline, operation_of, outline, same_operation
from logwatch.xla.results.origin import Platform
from logwatch.xla.results.pin_files import PinFiles
from logwatch.xla.results.store import ResultStore

#: The environments of the logs, by the number of their input.
Environments = Mapping[int, Mapping[str, str]]

#: Unread files are named up to this many.
_MAX_NAMED = 5
#: Settings are cut to this many characters, as those of an autotune log's entries are.
_MAX_SETTINGS = 400
_NO_KEYS = (
    "A cache folder of this jax names its files by a digest of their keys, so it shows no winner "
    "alone. Give the dump of the same run too."
)


class JobFiles(NamedTuple):
    """What a job left, or loaded, beside its logs."""

    dump: Dump
    store: ResultStore
    pins: PinFiles


class KeptStage:
    """Improves the reports in place, so it comes after every stage that gives verdicts."""

    def __init__(self, files: JobFiles, environments: Environments, *, same_run: bool) -> None:
        self._dump, self._store, pins = files
        self._environments, self._same_run = environments, same_run
        #: XLA writes back what it has loaded, even for another GPU. Those entries won nothing.
        self._loaded = {result.as_loaded for _, result in pins.entries}
        self._by_fingerprint: defaultdict[str, list[StoredWinner]] = defaultdict(list)
        self._by_outline: defaultdict[Outline, list[tuple[Operation, StoredWinner]]]
        self._by_outline = defaultdict(list)

    def run(self, kernels: Sequence[JudgedKernel]) -> StageResult:
        # XLA keeps nothing when the verifier fails, or when every configuration does.
        tuned = [
            one
            for one in kernels
            if one.report.source == "xla"
            and not (one.kernel.fields.gave_up or "verifier" in one.kernel.components)
        ]
        # The convolution picker prints its instruction as the key has it.
        keyed = self._store.keyed([b.hlo for one in tuned for b in one.kernel.blocks if b.hlo])
        for winner in map(StoredWinner._make, keyed.items()):
            if winner.result.as_loaded in self._loaded:
                continue
            if winner.result.fingerprint:
                self._by_fingerprint[winner.result.fingerprint].append(winner)
            elif operation := operation_of(winner.result.hlo):
                self._by_outline[outline(operation)].append((operation, winner))
        named = fusions_by_name(self._dump)
        for one in tuned:
            self._add_kept(one, operations_of(one, named))
        messages = [
            f"Skipped the tuning results in {file}: {cause}."
            for file, cause in list(self._store.unread.items())[:_MAX_NAMED]
        ]
        if tuned and self._store.files_of and not keyed:
            messages.append(_NO_KEYS)
        return StageResult(list(kernels), [Notice(message, 1, None) for message in messages])

    def _add_kept(self, one: JudgedKernel, operations: Sequence[Operation]) -> None:
        report = one.report
        found = [self._winners_of(operation) for operation in operations]
        winners = [winner for some in found for winner in some]
        for entry in one.entries:
            winners += self._by_fingerprint.get(entry.fingerprint or "", ())
        if not winners:
            return
        platform = platform_of(one, self._environments)
        seen = Sighting(one.kernel, platform, one.entries, self._same_run)
        covers_all = report.verdict.evidence == "replay" or (
            judgement_of(one.kernel, one.evidence, report.dtype).covers_all
        )
        foreign = {winner.result: why_foreign(winner, seen) for winner in winners}
        own = [winner for winner in winners if not foreign[winner.result]]
        # The worst winner speaks for all: any process that runs it harms the job.
        placing, winner = min(
            ((place(w.result, report, one.entries, covers_all), w) for w in own or winners),
            key=lambda pair: (RISK_ORDER[pair[0].runs_faulty], pair[1].files[0]),
        )
        doubt = foreign[winner.result]
        if own and placing.runs_faulty == "no":
            is_partial = any(all(foreign[w.result] for w in some) for some in found)
            doubt = why_unproven(own, seen) or why_not_the_only(own, seen)
            doubt = doubt or self._why_not_all(report, placing, is_partial)
        # A winner that XLA marked as mismatching, and that the log names, needs no other tie.
        elif own and not (placing.runs_faulty == "yes" and _is_confessed(winner, placing)):
            doubt = why_unproven([winner], seen)
        report.kept = _kept(winner, placing, doubt)
        if not doubt:
            _believe(report, placing)
            report.tunings = [
                state_winner(tuning, entry, winner.result)
                if len({w.result for w in own}) == 1
                else tuning
                for tuning, entry in zip(report.tunings, one.entries, strict=True)
            ]

    def _winners_of(self, operation: Operation) -> list[StoredWinner]:
        alike = self._by_outline.get(outline(operation), ())
        return [winner for stored, winner in alike if same_operation(stored, operation)]

    def _why_not_all(self, report: KernelReport, placing: Placing, is_partial: bool) -> str | None:
        """Return why winners that are all right do not clear a kernel."""
        if report.kept_side == "reference" and placing.side == "candidate":
            return "the log shows that XLA dropped it"
        if is_partial:
            return "the kernel is several instructions, and not each has a winner here"
        if self._store.unread or (self._same_run and not self._dump.is_whole):
            return "part of the dump is missing or unread, and may name another winner"
        return None


def fusions_by_name(dump: Dump) -> dict[str | None, list[Operation]]:
    named = defaultdict(list)
    for operation in dump.operations:
        if operation.role != "bare":
            named[operation.name].append(operation)
    return named


def operations_of(
    one: JudgedKernel, named: Mapping[str | None, Sequence[Operation]]
) -> list[Operation]:
    """Return a kernel's instructions: as its log prints them, or else as the dump has them."""
    report = one.report
    printed = {block.hlo for block in one.kernel.blocks if block.hlo}
    calls = [o for o in map(operation_of, sorted(printed)) if o and outline(o).inputs]
    if calls:
        return calls
    if (matched := operation_of(report.hlo or "")) and outline(matched).inputs:
        # The values fit these too, so any of them may be the one that failed.
        twins = (o for name in report.detail("same_computation") for o in named.get(name, ()))
        return [matched, *(o for o in twins if outline(o) == outline(matched))]
    # A name identifies a fusion only if no other module uses it for something else.
    shapes = [result_shape(report.hlo or ""), *(entry.shape for entry in one.entries)]
    shape = next(filter(None, shapes), "").partition("{")[0]
    namesakes = [
        operation
        for operation in (named.get(report.name, ()) if report.name else ())
        if not shape or str(operation.result).partition("{")[0] == shape
    ]
    return namesakes[:1] if all(same_operation(namesakes[0], o) for o in namesakes) else []


def platform_of(one: JudgedKernel, environments: Environments) -> Platform:
    blocks = one.kernel.blocks
    inputs = {b.origin.input for b in blocks} | {p.input for b in blocks for p in b.writers}
    return Platform.of([environments.get(n, {}) for n in sorted(inputs)], one.report.details)


def _is_confessed(winner: StoredWinner, placing: Placing) -> bool:
    return placing.is_named and winner.result.mismatched


def _kept(winner: StoredWinner, placing: Placing, doubt: str | None) -> Kept:
    result = winner.result
    return Kept(
        backend=result.backend,
        config=result.settings[:_MAX_SETTINGS],
        time_ns=result.nanoseconds,
        file=winner.files[0],
        side=placing.side,
        runs_faulty="unknown" if doubt else placing.runs_faulty,
        believed=not doubt,
        reason=f"It is {placing.what}. It is not relied on, as {doubt}."
        if doubt
        else f"It is {placing.what}.",
    )


def _believe(report: KernelReport, placing: Placing) -> None:
    """Let a winner from the kernel's own compilation overrule what was inferred."""
    was_dropped = report.kept_side == "reference"
    if placing.runs_faulty == "unknown" or (was_dropped and placing.side == "reference"):
        return  # it adds nothing to what the log says
    report.kept_side, report.at_risk = placing.side, placing.runs_faulty
    fault = "less precise" if report.verdict.kind == "rounding" else "faulty"
    runs = "runs" if placing.runs_faulty == "yes" else "does not run"
    report.risk_reason = f"The job {runs} the {fault} algorithm: XLA kept {placing.what}."
