"""Recognise an autotune log, and read the entries in which a configuration failed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from logwatch.model.errors import InputError
from logwatch.xla.autotune_log.entries import MISMATCH_SIGNS, from_profiles, from_results
from logwatch.xla.autotune_log.find import HEAD
from logwatch.xla.autotune_log.records import AutotuneEntry, AutotuneLog, Header, digest
from logwatch.xla.autotune_log.split import (
    BOM,
    ENTRY_FIELDS,
    ENTRY_START,
    Field,
    Gap,
    cleaned,
    top_level_fields,
)
from logwatch.xla.autotune_log.textproto import (
    GAP,
    STRING,
    MalformedError,
    ProtoMessage,
    parse_message,
)

#: The bytes of entries that are kept: of those with a mismatch, and of those with only other
#: failures. The second kind is common, as XLA rejects configurations that spill registers.
MAX_KEPT = 128 << 20
MAX_KEPT_OTHERS = 8 << 20
#: Reading stops at this many damaged places, as each can cost a search of the text after it.
MAX_DAMAGED = 200
#: What an entry costs in memory, however short it is.
_ENTRY_COST = 1 << 10
#: XLA has had 16 back ends in all. A damaged file could list any number.
_MAX_BACKENDS = 64
#: A paste may start with a title or a prompt.
_MAX_TITLE_LINES = 5

_HEADER = (
    rb"(?:(?:device|explicit_version|codegen_version|codegen_options_fingerprint)\s*+:\s*+(?:%b)%b"
    rb"|per_backend_versions\s*+:?\s*+\{(?:%b|[^{}\"'])*+\}%b)" % (STRING, GAP, STRING, GAP)
)
_ENTRY = rb"%b%b%b" % (ENTRY_START, GAP, ENTRY_FIELDS)
_START = re.compile(rb"%b%b*+(?:%b|%b\s*+\w*+\s*+\Z)" % (GAP, _HEADER, _ENTRY, ENTRY_START))
_HEADER_ONLY = re.compile(rb"%b%b++\Z" % (GAP, _HEADER))
_LATER_START = re.compile(rb"^(?:%b{0,16}+%b)" % (_HEADER, _ENTRY), re.MULTILINE)
_TITLE_LINE = re.compile(rb"^[^\s}]", re.MULTILINE)
_XLA_MESSAGE = re.compile(rb"\.cc:\d+\] |Difference at \d")


def is_autotune_log(head: bytes) -> bool:
    """Say whether a text that starts with ``head`` is an autotune log. 64 KiB are enough."""
    head = cleaned(head[:HEAD]).removeprefix(BOM)
    if _START.match(head) or (b"codegen_" in head and _HEADER_ONLY.match(head)):
        return True
    # A paste, or the tail of a file. A job's log that goes on to print one stays a job's log.
    later = _LATER_START.search(head)
    return bool(
        later
        and len(_TITLE_LINE.findall(head, 0, later.start())) <= _MAX_TITLE_LINES
        and not _XLA_MESSAGE.search(head)
    )


def read_autotune_log(chunks: Iterable[bytes]) -> AutotuneLog:
    """Read the whole entries of a file, given as UTF-8. The result says what was left out."""
    reader = _Reader()
    for item in top_level_fields(_until_error(chunks, reader.log)):
        if reader.log.damaged >= MAX_DAMAGED:
            reader.log.error = (
                f"damaged in {MAX_DAMAGED:,} places, so not read from line {item.line}"
            )
            break
        if isinstance(item, Gap):
            reader.add_gap(item)
            continue
        try:
            reader.add_field(item)
        except MalformedError:
            reader.add_gap(Gap(item.line, "damaged"))
    return reader.log


def _until_error(chunks: Iterable[bytes], log: AutotuneLog) -> Iterator[bytes]:
    try:
        yield from chunks
    except InputError as error:
        log.error = str(error)


class _Reader:
    def __init__(self) -> None:
        self.log = AutotuneLog()
        self._device: str | None = None
        self._header = Header()
        self._kept = 0
        self._kept_others = 0
        self._first_tried: dict[str, str] = {}

    def add_gap(self, gap: Gap) -> None:
        if gap.cause == "cut":
            self.log.cut_at = gap.line
        else:
            self.log.damaged += 1
            self.log.damaged_at = self.log.damaged_at or gap.line

    def add_field(self, field: Field) -> None:
        if field.name == b"device":
            self._device = parse_message(field.text).text("device") or None
            self._header = Header()
        elif field.name in (b"explicit_version", b"codegen_version", b"per_backend_versions"):
            self._add_to_header(parse_message(field.text))
        elif field.name in (b"logs", b"instruction_profiles"):
            if b"failure" in field.text or b"failed_configs" in field.text:
                self._add_entry(field)
            self.log.total += 1
        elif any(sign in field.text for sign in MISMATCH_SIGNS):
            # An entry whose name is damaged, or in a form to come, must not pass for health.
            raise MalformedError

    def _add_to_header(self, message: ProtoMessage) -> None:
        known = self._header
        pairs = message.children("per_backend_versions")
        added = [(pair.text("key"), pair.text("value")) for pair in pairs]
        self._header = Header(
            message.text("explicit_version") or known.explicit_version,
            message.text("codegen_version") or known.codegen_version,
            (*known.backend_versions, *added)[-_MAX_BACKENDS:],
        )

    def _add_entry(self, field: Field) -> None:
        has_mismatch = any(sign in field.text for sign in MISMATCH_SIGNS)
        if has_mismatch and self._kept > MAX_KEPT:
            self.log.omitted += 1
            return
        if not has_mismatch and self._kept_others > MAX_KEPT_OTHERS:
            self.log.omitted_others += 1
            return
        entry = self._entry(field)
        if has_mismatch:
            self._kept += len(field.text) + _ENTRY_COST
        else:
            self._kept_others += len(field.text) + _ENTRY_COST
        if len(entry.passed) < len(entry.configs):
            self.log.entries.append(entry)

    def _entry(self, field: Field) -> AutotuneEntry:
        message = parse_message(field.text).child(field.name.decode())
        if field.name == b"logs":
            return self._disambiguated(from_results(message, field.line))
        return replace(from_profiles(message, field.line, self._device), header=self._header)

    def _disambiguated(self, entry: AutotuneEntry) -> AutotuneEntry:
        """Change the fingerprint of an entry that looks like an earlier one, but is another.

        These entries do not show the operands. Operand sizes decide which configurations are tried,
        so other configurations mean another instruction.
        """
        if entry.mismatches:
            tried = digest(*sorted(config.settings for config in entry.configs))
            if self._first_tried.setdefault(entry.identity, tried) != tried:
                entry.fingerprint = digest(entry.fingerprint, tried)
        return entry
