"""Turn the entries of an autotune log into the comparisons that XLA's log messages would give."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from logwatch.model.comparison import Comparison
from logwatch.model.fields import parse_fields
from logwatch.model.source import Writer
from logwatch.parse.catalog import MAX_FIELD, Catalog
from logwatch.parse.diagnostics import Diagnostics
from logwatch.parse.parser import Parser
from logwatch.xla.autotune_log.records import AutotuneEntry, AutotuneLog, Config, digest
from logwatch.xla.instruction import parse_instruction

_NOTHING = Comparison(0, Writer(), "", (), (), (), parse_fields({}))
_NAMES_SHOWN = 3
_MAX_NAME = 200

_Reading = tuple[Comparison, Diagnostics]


@dataclass(slots=True)
class ParsedEntry:
    """An entry with a mismatch, and a comparison for each configuration that had one."""

    entry: AutotuneEntry
    #: By a key that stays the same when the file grows, or is written again with other times.
    comparisons: dict[str, Comparison]


def parse_entries(
    log: AutotuneLog, catalog: Catalog, diagnostics: Diagnostics
) -> list[ParsedEntry]:
    """Return the entries with a mismatch, and tell ``diagnostics`` what else the file holds."""
    # The configurations of one fusion mostly fail with the same words.
    read = lru_cache(maxsize=256)(partial(_read_message, catalog))
    seen: Counter[str] = Counter()
    parsed = []
    for entry in log.entries:
        comparisons = {}
        for config, comparison in _comparisons(entry, read, diagnostics, catalog):
            # Not the message, whose addresses and values can differ from run to run.
            key = digest(entry.identity, config.backend, config.settings, config.failure)
            # A repeat within one file is another process's failure, or another module's.
            seen[key] += 1
            comparisons[f"{key}-{seen[key]}"] = comparison
        if comparisons:
            parsed.append(ParsedEntry(entry, comparisons))
    _note_gaps(log, diagnostics)
    _note_other_failures(log, diagnostics)
    return parsed


def _comparisons(
    entry: AutotuneEntry,
    read: Callable[[str], _Reading],
    diagnostics: Diagnostics,
    catalog: Catalog,
) -> list[tuple[Config, Comparison]]:
    shared = _entry_fields(entry) if entry.mismatches else {}
    found = []
    for config in entry.mismatches:
        comparison, own = read(config.message)
        for _, text in own.unparsed_lines:
            diagnostics.add_unparsed(entry.line, text, catalog.anchors)
        fields = parse_fields(
            {**comparison.fields.printed, **shared, **_config_fields(entry, config)}
        )
        # The message is a string inside the entry, and has no lines of its own in the file.
        own_copy = replace(comparison, line=entry.line, fields=fields, source_lines=None)
        found.append((config, own_copy))
    return found


def _read_message(catalog: Catalog, message: str) -> _Reading:
    """Parse a configuration's failure message as a log, and return its fullest comparison."""
    found: list[Comparison] = []
    parser = Parser(catalog, found.append)
    parser.feed(f"{message}\n".encode())
    parser.close()
    return max(found, key=lambda one: len(one.indices), default=_NOTHING), parser.diagnostics


def _entry_fields(entry: AutotuneEntry) -> dict[str, str]:
    gave_up = not entry.passed
    return _present(
        source="xla",
        kept="unknown" if gave_up else "reference",
        gave_up="yes" if gave_up else None,
        name=entry.name,
        hlo=_identifying_hlo(entry),
        device=entry.device,
        autotune_entry=entry.identity,
    )


def _config_fields(entry: AutotuneEntry, config: Config) -> dict[str, str]:
    bounds = config.failure == "out_of_bounds_write"
    legacy_component = "redzone" if bounds else "gemm_fusion"
    return _present(
        component=legacy_component if entry.legacy else "unified",
        check="bounds" if bounds else "values",
        backend=config.backend,
        config=config.settings,
    )


def _present(**fields: str | None) -> dict[str, str]:
    return {name: value[:MAX_FIELD] for name, value in fields.items() if value}


def _identifying_hlo(entry: AutotuneEntry) -> str | None:
    """Add the fingerprint to HLO that does not fix the computation, as kernels are grouped by HLO.

    Two modules can each have a ``%fusion.3`` with the same line of HLO and another body.
    """
    hlo = entry.hlo or entry.name or ""
    if not entry.fingerprint or parse_instruction(hlo[:MAX_FIELD]).complete:
        return entry.hlo
    mark = entry.fingerprint if entry.fingerprint.isalnum() else digest(entry.fingerprint)
    comment = f" /* fingerprint {mark[:64]} */"
    return (hlo[: MAX_FIELD - len(comment)] + comment).lstrip()


def _note_gaps(log: AutotuneLog, diagnostics: Diagnostics) -> None:
    if log.damaged_at:
        message = "Part of this autotune log is damaged. The whole entries around it were read."
        diagnostics.notices[message] = (log.damaged, log.damaged_at)
    if log.cut_at:
        diagnostics.add_notice(
            log.cut_at,
            "This autotune log is cut off, or still being written. Its last entry was left out.",
        )
    if log.omitted:
        diagnostics.add_notice(
            log.entries[-1].line if log.entries else 1,
            f"This autotune log holds more mismatches than logwatch keeps. {log.omitted:,} more "
            "entries were left out: split the file.",
        )
    if log.complete and not log.omitted_others and not log.entries:
        diagnostics.add_notice(
            1,
            f"No configuration failed in this autotune log (entries: {log.total:,}). It holds "
            "only what was tuned anew, and up to jax 0.8 only the last module.",
        )


def _note_other_failures(log: AutotuneLog, diagnostics: Diagnostics) -> None:
    """Give notices for the entries whose configurations failed without a mismatch."""
    others = [entry for entry in log.entries if not entry.mismatches]
    for entries, further, what in (
        ([e for e in others if not e.passed], 0, "Every configuration failed to compile or run"),
        (
            [e for e in others if e.passed],
            log.omitted_others,
            "Some configurations failed to compile or run",
        ),
    ):
        if entries:
            names = [(entry.name or "an unnamed operation")[:_MAX_NAME] for entry in entries]
            more = len(names[_NAMES_SHOWN:]) + further
            listed = ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more else "")
            diagnostics.add_notice(entries[0].line, f"{what} for {listed}. That is no mismatch.")
