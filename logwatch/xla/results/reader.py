"""Read one file of tuning results: old or new, text or binary, whole or of a cache folder."""

import os
import re
from dataclasses import replace
from typing import TypeAlias

from logwatch.model.autotune import MISMATCHES
from logwatch.model.errors import InputError
from logwatch.xla.autotune_log.entries import config_of_result
from logwatch.xla.autotune_log.textproto import GAP, MalformedError, ProtoMessage, parse_message
from logwatch.xla.dump_files import READ_ERRORS, decoded, open_dump_file
from logwatch.xla.results import wire_schemas
from logwatch.xla.results.configs import backend_title
from logwatch.xla.results.records import Format, ResultsFile, StoredResult

#: A file of 20,000 fusions takes about half of this.
MAX_BYTES = 64 << 20
#: A file of an old cache folder is named for a SHA-256, in base64 for URLs.
OLD_CACHE_NAME = re.compile(r"([\w\-]{43})=?\.textproto", re.ASCII)
NEW_CACHE_NAME = re.compile(r"[0-9a-f]{32}\.pb")
_OLD_FIELDS = frozenset({"version", "results"})
_NEW_FIELDS = frozenset({"device_scope", "explicit_version_scope", "entries"})
_TEXT_START = re.compile(
    rb"%b(?:version\s*:\s*\d+%b(?:results\b|\Z)|results\s*:?\s*\{%b(?:device|hlo)\b"
    rb"|entries\s*:?\s*\{%b(?:key|value)\b|(?:device|explicit_version)_scope\s*:)" % ((GAP,) * 4)
)
#: The old format's version and then an entry; or the new one's device, or an entry's key.
_BINARY_START = re.compile(
    rb"\x08[\x01-\x09](?:\x22|\Z)|\n\x10[0-9a-f]{16}(?:[\x12\x1a]|\Z)"
    rb"|\x1a.{1,2}\n.{1,2}\n.\n\x10[0-9a-f]{16}",
    re.DOTALL,
)
_ENTRY_START = re.compile(rb"^(?=(?:results|entries) \{)", re.MULTILINE)
_KERNEL_COMMENT = re.compile(rb"^# kernel: ([\w ]++)\n(?:#[^\n]*+\n)*+\Z", re.MULTILINE)

_Entries: TypeAlias = tuple[Format | None, tuple[StoredResult, ...]]
#: Entries that were parsed already, by their text. Each module of a dump repeats all earlier ones.
Known: TypeAlias = dict[bytes, _Entries]


def opens_results(head: bytes) -> bool:
    """Say whether a file that starts with ``head`` is a results file. 4 KiB are enough."""
    return bool(_BINARY_START.match(head) or _TEXT_START.match(decoded(head).encode()))


def holds_results(path: str, head: bytes) -> bool:
    """Say whether a file is a results file or belongs to a cache folder, by its name and start."""
    name = os.path.basename(path)
    return bool(
        OLD_CACHE_NAME.fullmatch(name) or NEW_CACHE_NAME.fullmatch(name) or opens_results(head)
    )


def read_results(path: str, known: Known | None = None) -> ResultsFile:
    """Read a results file, a dump's ``autotune_results.pbtxt``, or one file of a cache folder.

    Raises:
        InputError: it cannot be read whole. The message does not name the file.
    """
    try:
        with open_dump_file(path) as file:
            data = file.read(MAX_BYTES + 1)
    except (ValueError, *READ_ERRORS) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"it cannot be read ({cause})") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES >> 20} MB")
    try:
        return _parsed(path, data, {} if known is None else known)
    except MalformedError:
        raise InputError("it is damaged or cut off, or holds no tuning results") from None


def _parsed(path: str, data: bytes, known: Known) -> ResultsFile:
    name = os.path.basename(path)
    if NEW_CACHE_NAME.fullmatch(name):
        entry = wire_schemas.decode(data, wire_schemas.NEW_ENTRY)
        return ResultsFile(path, "new", (_new(entry),), is_binary=True)
    if _BINARY_START.match(data):
        schema = wire_schemas.OLD_FILE if data.startswith(b"\x08") else wire_schemas.NEW_FILE
        return ResultsFile(path, *_entries(wire_schemas.decode(data, schema)), is_binary=True)
    text = decoded(data).encode()
    if (named := OLD_CACHE_NAME.fullmatch(name)) and not opens_results(data):
        return ResultsFile(path, "old", (_old(ProtoMessage(), parse_message(text), named[1]),))
    return ResultsFile(path, *_text_entries(text, known))


def _text_entries(text: bytes, known: Known) -> _Entries:
    """Read a text entry by entry, and give each the kernels of the comment above it."""
    formats: set[Format] = set()
    results: list[StoredResult] = []
    above = b""
    for part in _ENTRY_START.split(text):
        if part not in known:
            known[part] = _entries(parse_message(part))
        form, found = known[part]
        formats.update([form] if form else [])
        if found and (at := above.rfind(b"# kernel: ")) >= 0:
            comment = _KERNEL_COMMENT.match(above, at)
            ids = tuple(comment[1].decode().split()) if comment else ()
            found = (replace(found[0], kernel_ids=ids), *found[1:])
        results += found
        above = part
    if len(formats) > 1:
        raise MalformedError
    return next(iter(formats), None), tuple(results)


def _entries(message: ProtoMessage) -> _Entries:
    names = {name for name, _ in message.fields}
    if not names:
        return None, ()
    if names <= _OLD_FIELDS:
        return "old", tuple(_old(one, one.child("result")) for one in message.children("results"))
    if names <= _NEW_FIELDS:
        return "new", tuple(map(_new, message.children("entries")))
    raise MalformedError


def _old(entry: ProtoMessage, result: ProtoMessage, key_digest: str = "") -> StoredResult:
    if not (key_digest or entry.text("hlo")):
        raise MalformedError
    config = config_of_result(result, legacy=True)
    return StoredResult(
        "old",
        backend_title(config.backend),
        config.settings,
        result if key_digest else entry,
        nanoseconds=config.nanoseconds,
        mismatched=config.failure in MISMATCHES,
        device=entry.text("device"),
        hlo=entry.text("hlo"),
        version=entry.integer("version"),
        key_digest=key_digest,
    )


def _new(entry: ProtoMessage) -> StoredResult:
    key, value = entry.child("key"), entry.child("value")
    target, config = key.child("target"), value.child("optimal_config")
    if not target.text("hlo_fingerprint") or not config.fields:
        raise MalformedError
    return StoredResult(
        "new",
        backend_title(config.text("backend")),
        str(config.child("backend_config")),
        entry,
        device=target.text("device"),
        fingerprint=target.text("hlo_fingerprint"),
        codegen_version=key.child("environment").text("codegen_version"),
        backend_version=value.text("optimal_backend_version"),
    )
