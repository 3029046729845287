"""Find and read the results files that a job loaded, which hold its pins."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from logwatch.model.errors import InputError
from logwatch.xla.autotune_log.textproto import ProtoMessage
from logwatch.xla.flags import STORED_RESULTS
from logwatch.xla.results.module_files import OPTIONS_SUFFIX, read_options
from logwatch.xla.results.reader import read_results
from logwatch.xla.results.records import StoredResult


@dataclass(slots=True)
class PinFiles:
    #: Each entry, with the path of its file.
    entries: list[tuple[str, StoredResult]] = field(default_factory=list)
    #: The files that could not be read, each with the cause.
    unread: dict[str, str] = field(default_factory=dict)
    #: The files that the user did not name, and that have entries which ``fix`` did not write.
    unclaimed: list[str] = field(default_factory=list)
    #: Whether the dump records the job's flags, and those load no file.
    none_loaded: bool = False
    #: Whether the job's flags ask for the old format.
    keeps_old_format: bool = False

    def __bool__(self) -> bool:
        return bool(self.entries or self.unread)


def read_pin_files(given: Sequence[str], recorded: Sequence[str], dumps: Sequence[str]) -> PinFiles:
    """Read the files that the user has ``given``, and those that the job's flags name.

    The flags were ``recorded`` while the job ran, or are in the ``debug_options`` of its dumps.
    """
    options = options_in(dumps)
    loaded = list(recorded) or [one.text(flag) for one in options for flag in STORED_RESULTS]
    loaded = list(filter(None, loaded))
    formats = (one.text("xla_gpu_use_new_autotune_cache_format") for one in options)
    found = PinFiles(none_loaded=bool(options) and not loaded, keeps_old_format="false" in formats)
    names = set(map(os.path.basename, given))
    seen: set[StoredResult] = set()
    for path in dict.fromkeys([*given, *loaded]):
        try:
            if not os.path.isfile(path):
                raise InputError("there is no such file")
            results = [result for result in read_results(path).results if result not in seen]
        except InputError as error:
            # A given file stands for the job's of that name, which may be on another machine.
            if path in given or os.path.basename(path) not in names:
                found.unread[path] = str(error)
            continue
        seen.update(results)
        found.entries += [(path, result) for result in results]
        if path not in given and not all(result.kernel_ids for result in results):
            found.unclaimed.append(path)
    return found


def options_in(dumps: Sequence[str]) -> list[ProtoMessage]:
    """Return the flags of each module in some dumps, where they record them."""
    files = (file for dump in dumps for file in _options_files(dump))
    return list(filter(None, map(read_options, files)))


def _options_files(dump: str) -> Iterator[str]:
    for folder, _, names in os.walk(dump):
        yield from (os.path.join(folder, n) for n in sorted(names) if n.endswith(OPTIONS_SUFFIX))
