"""Find the configurations that the logged values show to be right.

That the reference is wrong does not make a configuration that differs from it right. Each needs its
own values to be the true ones. From jax 0.11.2 the autotune log has them for each configuration.
Before, only the job's log has values, and it does not say whose they are. They then vouch for the
configurations only if all are right, and there are at least as many comparisons as configurations.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import median_low

from logwatch.fix.choice import Choice, by_target, fastest_first
from logwatch.fix.obstacle import Need, NoPinError
from logwatch.group.merge import group
from logwatch.group.tally import DRAWN, Tally
from logwatch.judge.hlo_match.diagnosis import diagnose
from logwatch.judge.stages import JudgedKernel
from logwatch.model.comparison import Comparison
from logwatch.model.kernel import Block
from logwatch.model.source import Process
from logwatch.parse.xla.autotune_entries import ParsedEntry
from logwatch.xla.autotune_log.records import Config
from logwatch.xla.coverage import Coverage
from logwatch.xla.hlo import Operation

#: Right configurations differ from one reference in the same elements, but for those that rounding
#: moves across the tolerance. Their counts may be apart by this share, plus so many. Both are a
#: generous guess: too small a margin only passes over a right configuration.
_COUNT_SHARE, _COUNT_SLACK = 0.25, 4


def unplaced_comparisons(kernels: Sequence[JudgedKernel]) -> Counter[int]:
    """Count the GEMM fusions that only a job's log shows, and no dump names, by comparisons."""
    return Counter(
        _most_in_a_process(one.kernel.blocks)
        for one in kernels
        if "gemm_fusion" in one.report.components and not (one.report.name or one.entries)
    )


class LoggedValues:
    """The values of one kernel.

    ``operation`` is the HLO that they matched, if there is any. ``unplaced`` is the report's
    ``unplaced_comparisons``.
    """

    def __init__(
        self, judged: JudgedKernel, operation: Operation | None, unplaced: Counter[int]
    ) -> None:
        self._judged, self._operation, self._unplaced = judged, operation, unplaced
        self._blocks = [block for block in judged.kernel.blocks if block.indices]
        judgement, report = judged.evidence.judgement, judged.report
        is_one_sided = judgement and judgement.covers_all and not judged.kernel.fields.is_mixed
        #: The side that is wrong in every comparison, while the other is right.
        self._only_wrong = report.verdict.wrong_side if is_one_sided else None

    @cached_property
    def comparisons(self) -> int:
        """The most comparisons with values that any one process printed."""
        return _most_in_a_process(self._blocks)

    @cached_property
    def mismatches(self) -> int:
        """How many comparisons a process prints that tunes each of the kernel's entries once."""
        targets = by_target(self._judged.parsed_entries)
        return sum(
            len({c.settings for one in same for c, _ in _mismatches(one)}) for same in targets
        )

    def choose(self, entries: Sequence[ParsedEntry]) -> Choice:
        """Return the fastest configuration of some entries that is shown to be right.

        Raises:
            NoPinError: there is none.
        """
        if not self._judged.report.truth:
            why = "Its true values are not known, so nothing shows any configuration to be right."
            raise NoPinError(why, Need.DUMP if self._blocks else Need.REPLAY)
        if self._only_wrong == "candidate":
            right = self._agreeing(entries)
            reason = "It passed XLA's comparison with the reference, which gave the true values."
        else:
            right, reason = self._differing(entries)
        if not (ranked := fastest_first(right, entries)):
            raise NoPinError("No configuration that XLA tried is shown to be right and safe.")
        return Choice(ranked[0], "logged_values", reason, len(ranked))

    def _agreeing(self, entries: Sequence[ParsedEntry]) -> list[Config]:
        failed = {config.settings for parsed in entries for config in parsed.entry.mismatches}
        return [c for parsed in entries for c in parsed.entry.passed if c.settings not in failed]

    def _differing(self, entries: Sequence[ParsedEntry]) -> tuple[list[Config], str]:
        """Return those that differ from the reference by being right, and what shows that."""
        tried = [pair for parsed in entries for pair in _mismatches(parsed)]
        if any(own.indices for _, own in tried):
            # A configuration that is right on one rank and wrong on another has a race.
            doubted = {c.settings for c, own in tried if not (own.indices and self._is_right(own))}
            doubted |= {config.settings for parsed in entries for config in parsed.entry.passed}
            doubted |= _odd_counts([pair for pair in tried if pair[0].settings not in doubted])
            right = [config for config, _ in tried if config.settings not in doubted]
            return right, "The values that the autotune log has for it are the true ones."
        self._check_all_are_right()
        # One that agreed with the wrong reference on another rank was wrong there.
        passed = {config.settings for parsed in entries for config in parsed.entry.passed}
        reason = "Every configuration that XLA rejected gave the true values, where it logged them."
        return [config for config, _ in tried if config.settings not in passed], reason

    def _check_all_are_right(self) -> None:
        if self._only_wrong != "reference":
            why = (
                "Not all of the configurations that XLA rejected are shown to be right, and the "
                "log does not say which values are whose."
            )
        elif any(len(block.drawn) >= DRAWN < block.comparisons for block in self._blocks):
            why = (
                f"Its configurations gave more than the {DRAWN} sets of values that logwatch "
                "judges, and the log does not say which values are whose."
            )
        elif self.comparisons < self.mismatches:
            why = (
                f"XLA rejected {self.mismatches:,} configurations, but the log has the values of "
                f"only {self.comparisons:,}, and does not say of which."
            )
            raise NoPinError(why, Need.WHOLE_LOG)
        elif self._could_be_repeats():
            why = (
                "The log has other mismatches that no operation in the dump accounts for. If it "
                "holds several runs, those may be wrong configurations of this kernel."
            )
        else:
            return
        raise NoPinError(why, Need.REPLAY)

    def _could_be_repeats(self) -> bool:
        """Say whether the right values can be those of only some configurations, in several runs.

        Where a configuration and the reference are both wrong, their values fit no operation. They
        then show as a kernel without a name, once for each run.
        """
        for runs in range(2, self.comparisons + 1):
            right, rest = divmod(self.comparisons, runs)
            if not rest and right < self.mismatches:
                wrong = sum(n // runs * many for n, many in self._unplaced.items() if not n % runs)
                if right + wrong >= self.mismatches:
                    return True
        return False

    def _is_right(self, comparison: Comparison) -> bool:
        """Say whether the candidate of one comparison is right, and its reference wrong."""
        if not self._operation:
            own = (list(comparison.indices), list(comparison.candidate))
            judged = ((list(t.indices), list(t.candidate)) for t in self._judged.kernel.trials())
            return self._only_wrong == "reference" and own in judged
        tally = Tally()
        tally.add(comparison)
        [alone] = group(tally.take_blocks())
        # The kernel is known to be this operation, so no other can account for the values.
        found = diagnose(self._operation, alone, "hlo", Coverage(is_complete=True))
        return bool(found and found.covers_all and found.verdict.wrong_side == "reference")


def _most_in_a_process(blocks: Sequence[Block]) -> int:
    counts: Counter[Process] = Counter()
    for block in blocks:
        counts.update(block.writers)
    return max(counts.values(), default=0)


def _odd_counts(tried: Sequence[tuple[Config, Comparison]]) -> set[str]:
    """Return the settings that failed in far more or fewer elements than the others did.

    Their samples are right, so they are wrong where XLA printed nothing.
    """
    counts = [(config.settings, own.fields.failing) for config, own in tried if own.fields.failing]
    usual = median_low(count for _, count in counts) if counts else 0
    margin = _COUNT_SHARE * usual + _COUNT_SLACK
    return {settings for settings, count in counts if abs(count - usual) > margin}


def _mismatches(parsed: ParsedEntry) -> Iterator[tuple[Config, Comparison]]:
    """Yield each configuration that gave other values than the reference, with its comparison."""
    for config, own in zip(parsed.entry.mismatches, parsed.comparisons.values(), strict=True):
        if config.failure == "wrong_results":
            yield config, own
