"""Work out the pins of one kernel: prove a configuration, find its key, and compare the times."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from logwatch.fix.choice import Choice, by_target
from logwatch.fix.entries import has_own_key, new_entry, old_entry
from logwatch.fix.keys import KeyIndex, same_graph
from logwatch.fix.logged import LoggedValues
from logwatch.fix.measured import TileMeter
from logwatch.fix.obstacle import Need, NoPinError
from logwatch.fix.pin_file import Pin
from logwatch.group.identity import operation_id
from logwatch.judge.gaps import jobs_in
from logwatch.judge.kept.stage import platform_of
from logwatch.judge.stages import JudgedKernel
from logwatch.judge.winner import tuning_of
from logwatch.model.fix import PinnedConfig
from logwatch.model.report import Location, Report
from logwatch.parse.xla.autotune_entries import ParsedEntry
from logwatch.replay.fusion_index import FusionIndex, short_list
from logwatch.replay.sides import tile_of
from logwatch.xla.autotune_log.records import AutotuneEntry
from logwatch.xla.hlo import Operation, UnsupportedError
from logwatch.xla.results.configs import backend_title
from logwatch.xla.results.operations import operation_of, same_operation
from logwatch.xla.results.records import StoredResult

#: A kernel has a former id for each of its blocks, and a comment need not list hundreds.
_MAX_ALIASES = 6
#: These autotuners write no autotune log, which is where a configuration's settings come from.
_UNLISTED = {
    "conv": (
        "This version's convolution picker writes no autotune log, and its message lacks the "
        "workspace that an algorithm needs. A pin must state that."
    ),
    "gemm": "This version's cuBLAS picker writes no autotune log, and names no algorithm.",
    "triton_tilings": "This version's tiling autotuner does not log which tiles it compared.",
    "verifier": "The numerics verifier checks a kernel that is chosen, and offers no other.",
}


class Sources(NamedTuple):
    """What is shared by the kernels of one report."""

    report: Report
    kernels: Sequence[JudgedKernel]
    fusions: FusionIndex
    keys: KeyIndex
    #: See ``unplaced_comparisons``.
    unplaced: Counter[int]
    #: Set if each configuration is to be measured before it is pinned.
    meter: TileMeter | None


class ProvenPin(NamedTuple):
    pin: Pin
    described: PinnedConfig


class KernelPinner:
    """Finds the pins of one kernel that is or may be at risk."""

    def __init__(self, judged: JudgedKernel, sources: Sources) -> None:
        self._judged, self._report = judged, judged.report
        self._sources = sources
        environments = {n: entry.environment for n, entry in enumerate(sources.report.inputs)}
        self._platform = platform_of(judged, environments)
        #: The operation that the logged values matched.
        self._operation = operation_of(judged.evidence.hlo or "")
        self._values = LoggedValues(judged, self._operation, sources.unplaced)

    def pins(self) -> tuple[list[ProvenPin], NoPinError | None]:
        """Return the pins, and what is in the way if they leave some of the kernel unpinned."""
        found, obstacles = [], []
        try:
            self._check_can_be_pinned()
        except NoPinError as error:
            return [], error
        for entries in by_target(self._judged.parsed_entries):
            try:
                found.append(self._pin(entries))
            except NoPinError as error:
                obstacles.append(error)
        return found, next(iter(obstacles), None) or next(self._untuned_twins(), None)

    def _check_can_be_pinned(self) -> None:
        report = self._report
        if report.source != "xla":
            raise NoPinError("It does not come from XLA, so XLA's pins do not apply.")
        if report.verdict.wrong_side == "unknown":
            raise self._side_unknown()
        for component in report.components:
            if component in _UNLISTED and not self._judged.entries:
                raise NoPinError(_UNLISTED[component])
        if not self._judged.entries:
            raise self._no_entry()
        if self._platform.is_mixed and not all(map(has_own_key, self._judged.entries)):
            why = (
                "It failed on several GPUs or versions, and each needs a pin and proof of its own."
            )
            raise NoPinError(why, Need.ONE_JOB)

    def _side_unknown(self) -> NoPinError:
        report, why = self._report, "The wrong side is not known, so a pin would be a guess."
        if self._judged.kernel.fields.gave_up:
            return NoPinError("Every configuration failed, and none is shown to be right.")
        if self._sources.meter and self._judged.entries and not report.replay:
            return NoPinError(f"{why} It could not be replayed.", Need.GPU)
        if report.samples and report.verdict.evidence != "hlo" and report.detail("dump_searched"):
            return NoPinError(f"{why} No operation in the dump gives its values.", Need.DUMP)
        is_compared = {"gemm_fusion", "unified"}.intersection(report.components)
        if not report.samples and is_compared and not self._sources.meter:
            why += " The logs have no values for it."
            why += " jax 0.9.0 to 0.11.1 never prints any." * ("unified" in is_compared)
            rejected = [config for entry in self._judged.entries for config in entry.mismatches]
            # A replay measures nothing but tiles.
            may_help = not rejected or any(tile_of(config.settings) for config in rejected)
            return NoPinError(why, Need.REPLAY if may_help else None)
        return NoPinError(why)

    def _no_entry(self) -> NoPinError:
        """Say why the kernel has no entry of an autotune log."""
        why = "Only an autotune log lists the configurations"
        inputs, name = self._sources.report.inputs, self._report.name
        if not any("autotune_log" in entry.environment for entry in inputs):
            return NoPinError(
                f"{why}, and none was given, or it has no whole entry.", Need.AUTOTUNE_LOG
            )
        if not name:
            why = "Nothing ties it to an entry of the autotune log, as no HLO gives it a name."
            return NoPinError(why, Need.DUMP)
        entries = [entry for one in self._sources.kernels for entry in one.entries]
        if namesakes := [entry for entry in entries if entry.name == name]:
            if all(one.legacy != ("gemm_fusion" in self._report.components) for one in namesakes):
                why = "The log and the autotune log come from different versions of jax."
                return NoPinError(why, Need.AUTOTUNE_LOG)
            why = f"Nothing ties it to one of the autotune log's entries for the name {name}."
            return NoPinError(why, Need.ONE_JOB)
        why += f", and the one given has no mismatch for {name}"
        why += f" (only for {short_list(entry.name for entry in entries)})." if entries else "."
        if "gemm_fusion" in self._report.components:
            why += " This version keeps only the last module there, so compile this one last."
        return NoPinError(why, Need.AUTOTUNE_LOG)

    def _pin(self, entries: Sequence[ParsedEntry]) -> ProvenPin:
        entry, meter = entries[0].entry, self._sources.meter
        operation = self._operation_of(entries)
        if meter:
            jobs = jobs_in(self._sources.report.inputs).values()
            devices = {job["device"] for job in jobs if "device" in job}
            versions = {one for job in jobs for one in job.get("jaxlib", "").split(", ") if one}
            if len({one.device for one in self._judged.entries}) > 1:
                why = "It failed on several kinds of GPU, and a replay speaks for only one."
                raise NoPinError(why, Need.ONE_JOB)
            choice = meter.choose(operation, entries, self._report.replay, devices, versions)
        else:
            choice = self._values.choose(entries)
        if has_own_key(entry):
            stored = new_entry(entry, choice.config)
            if other := self._platform.rules_out(stored):
                raise NoPinError(f"The autotune log is for {other}.", Need.AUTOTUNE_LOG)
        # The cuBLAS call that replaced a fusion gives its values too, but has another key.
        elif operation and (operation.role == "fusion" or choice.config.backend != "Triton"):
            key = self._sources.keys.key_of(operation, entry.passed, self._platform)
            stored = old_entry(key, choice.config)
        else:
            raise NoPinError("Its key cannot be picked out without its HLO.", Need.DUMP)
        return ProvenPin(Pin(stored, self._ids(operation)), _described(choice, entry, stored))

    def _ids(self, operation: Operation | None) -> list[str]:
        """Return the ids by which a later report can find the kernel, even without a mismatch."""
        ids = [self._report.id, *self._report.aliases[:_MAX_ALIASES]]
        with suppress(UnsupportedError):
            ids += [operation_id(operation.program().key)] if operation else []
        return list(dict.fromkeys(ids))

    def _operation_of(self, entries: Sequence[ParsedEntry]) -> Operation | None:
        """Return the operation that some entries tuned, if the dump shows it.

        Raises:
            NoPinError: the entries may be those of a namesake in another module.
        """
        own, name = self._operation, entries[0].entry.name
        if not name or (own and own.role != "fusion"):
            return own
        namesakes = self._sources.fusions.fusions(name, None)
        if own:
            fitting = [one for one in namesakes if same_graph(one, own)] or [own]
        else:
            fitting = self._sources.fusions.fusions(name, entries[0].entry.shape) or namesakes
        has_values = any(one.indices for parsed in entries for one in parsed.comparisons.values())
        # A namesake's failures would be in the log too, as a kernel with this name or with none.
        could_be_other = own and namesakes[1:] and not has_values and self._has_unnamed_rival()
        if fitting[1:] and has_values and has_own_key(entries[0].entry) and not self._sources.meter:
            return None
        if fitting[1:] or could_be_other:
            why = f"Several modules have a fusion named {name}, and the entry could be another's."
            raise NoPinError(why, Need.ONE_JOB)
        return next(iter(fitting), None)

    def _has_unnamed_rival(self) -> bool:
        reports = (one.report for one in self._sources.kernels)
        return any(one.components == self._report.components and not one.name for one in reports)

    def _untuned_twins(self) -> Iterator[NoPinError]:
        """Yield an obstacle if some comparisons may be of a twin, which has a key of its own.

        A twin gives the same values in another precision, so logwatch counts it as this kernel.
        """
        if not self._operation or self._values.comparisons <= self._values.mismatches:
            return
        listed = {one.name for one in self._judged.entries}
        names = filter(None, [self._report.name, *self._report.detail("same_computation")])
        twins = [one for name in names for one in self._sources.fusions.fusions(name, None)]
        twins = [one for one in twins if same_graph(one, self._operation)]
        for twin in twins:
            if not any(one.name in listed and same_operation(one, twin) for one in twins):
                why = (
                    f"{twin.name} computes the same in another precision, and may have failed too."
                )
                yield NoPinError(f"{why} The autotune log has no entry for it.", Need.AUTOTUNE_LOG)


def _described(choice: Choice, entry: AutotuneEntry, stored: StoredResult) -> PinnedConfig:
    winner = tuning_of(entry, Location("", entry.line)).winner
    time = choice.config.nanoseconds
    replaced_time = choice.replaced_time_ns or (winner.time_ns if winner else None)
    return PinnedConfig(
        backend=stored.backend,
        config=stored.settings,
        device=stored.device,
        evidence=choice.evidence,
        reason=choice.reason,
        choices=choice.choices,
        time_ns=time,
        replaces=backend_title(winner.backend) if winner else None,
        replaced_time_ns=replaced_time,
        time_gained_ns=replaced_time - time if time and replaced_time else None,
        identical_fusions=entry.count,
    )
