"""The settings that make a job load a file of pins, and the files that it loads already."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from logwatch.judge.jobs import Job
from logwatch.xla import flags, frameworks
from logwatch.xla.remedies import Versions
from logwatch.xla.results.pin_files import options_in
from logwatch.xla.results.records import StoredResult

#: These versions have the new format. From 0.11.2 they ignore the old one unless told otherwise.
_BOTH_FORMATS = Versions(first=(0, 11, 1))
_USE_OLD_FORMAT = "--xla_gpu_use_new_autotune_cache_format=false"
#: The version of the old format's keys in jax 0.11.1. It tells the jax of a log that names none.
_KEY_VERSION_WITH_NEW_FORMAT = 50
#: The flag's older name, which every version takes for either format. An unknown flag is fatal.
_LOAD = flags.STORED_RESULTS[0]
_SPECIAL_IN_QUOTES = re.compile(r'["$`\\!\n]')
_NO_CACHED_WINNERS = {"JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none"}
_EMPTY_JAX_CACHE = (
    "If the job uses jax's compilation cache (JAX_COMPILATION_CACHE_DIR), empty that folder now, "
    "and whenever the pins change. Its key does not cover the file's contents, so a hit would "
    "bring the faulty kernel back."
)


class Settings(NamedTuple):
    xla_flags: list[str]
    environment: dict[str, str]
    cache_step: str

    @property
    def commands(self) -> list[str]:
        """Lines for a POSIX shell. They add to XLA_FLAGS, where the last flag of a name counts."""
        added = " ".join(self.xla_flags)
        value = f'"$XLA_FLAGS {added}"'
        if _SPECIAL_IN_QUOTES.search(added):
            value = f'"$XLA_FLAGS "{shlex.quote(added)}'
        others = (f"export {name}={shlex.quote(text)}" for name, text in self.environment.items())
        return [f"export XLA_FLAGS={value}", *others]


def settings_for(path: str, pin: StoredResult, job: Job) -> Settings:
    """Return what loads a file, given by its absolute path, that holds such a pin."""
    added = [flags.spelled(_LOAD, path)]
    # A jax that lacks this flag dies of it, and the key is the surest sign of the version.
    is_newer = pin.version >= _KEY_VERSION_WITH_NEW_FORMAT
    is_newer |= not pin.version and all(map(_BOTH_FORMATS.covers, job.versions))
    if pin.format == "old" and is_newer:
        added.append(_USE_OLD_FORMAT)
    if job.framework in (frameworks.JAX, frameworks.UNKNOWN):
        return Settings(added, dict(_NO_CACHED_WINNERS), _EMPTY_JAX_CACHE)
    retune = job.framework.retune
    return Settings(added, {}, f"Start it {retune}." if retune else "")


def loaded_files(environment: Mapping[str, str], dumps: Sequence[str]) -> list[str]:
    """Return the results files that XLA_FLAGS names, here or in the dumped job.

    XLA loads only one, so the new setting would drop the pins in these.
    """
    own = flags.parsed(environment.get("XLA_FLAGS", ""))
    named = [own.get(name) for name in flags.STORED_RESULTS]
    named += [one.text(name) for one in options_in(dumps) for name in flags.STORED_RESULTS]
    return list(dict.fromkeys(filter(None, named)))
