"""What the two kinds of proof share: the ranking of configurations, and the one chosen."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import Literal, NamedTuple

from logwatch.parse.xla.autotune_entries import ParsedEntry
from logwatch.xla.autotune_log.records import Config


class Choice(NamedTuple):
    """The configuration to pin. Its time is the one that the comparison with XLA's winner uses."""

    config: Config
    evidence: Literal["logged_values", "replay"]
    #: What shows it to be right, as a sentence.
    reason: str
    #: How many configurations are shown to be right.
    choices: int
    #: The time of what XLA had kept, if that was measured anew.
    replaced_time_ns: int | None = None


def by_target(entries: Iterable[ParsedEntry]) -> list[list[ParsedEntry]]:
    """Group the entries of one instruction on one GPU, which each rank may have tuned."""
    groups: defaultdict[tuple[object, ...], list[ParsedEntry]] = defaultdict(list)
    for parsed in entries:
        entry = parsed.entry
        groups[entry.device, entry.header.codegen_version, entry.identity].append(parsed)
    return list(groups.values())


def fastest_first(configs: Iterable[Config], entries: Sequence[ParsedEntry]) -> list[Config]:
    """Return each configuration once, with its median time, and those without a time last.

    One that wrote out of bounds or did not run in any of the entries is left out.
    """
    unsafe = {
        (config.backend, config.settings)
        for parsed in entries
        for config in parsed.entry.configs
        if config.failure not in (None, "wrong_results")
    }
    trials: defaultdict[tuple[str | None, str], list[Config]] = defaultdict(list)
    for config in configs:
        if (name := (config.backend, config.settings)) not in unsafe:
            trials[name].append(config)
    return sorted(map(_with_median_time, trials.values()), key=lambda c: c.nanoseconds or math.inf)


def _with_median_time(trials: list[Config]) -> Config:
    times = [config.nanoseconds for config in trials if config.nanoseconds]
    return trials[0]._replace(nanoseconds=median_low(times) if times else None)
