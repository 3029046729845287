"""Write logwatch's settings as text, for a job that logwatch does not start."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence

from logwatch.run import known_flags
from logwatch.run.evidence import CACHE_SKIPS_CHECK
from logwatch.run.known_flags import FlagSupport
from logwatch.run.variables import verbose
from logwatch.xla import flags
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

_PYTHON = re.compile(r"python[\d.]*")
#: Stands for the rank in a path. A shell fills that in, and the other forms leave it out.
_RANK = "@LOGWATCH_RANK@"
_SHELL_RANK = '"-${RANK:-${OMPI_COMM_WORLD_RANK:-${SLURM_PROCID:-0}}}"'


def pythons_of(command: Sequence[str]) -> list[str]:
    """Return the Python that a command names, or else the one on PATH and then logwatch's."""
    named = (word for word in command if _PYTHON.fullmatch(os.path.basename(word)))
    if python := next(named, None):
        return [python]
    on_path = shutil.which("python") or shutil.which("python3") or sys.executable
    return list(dict.fromkeys([on_path, sys.executable]))


def flag_support(
    command: Sequence[str], python: str | None, complain: Callable[[str], None]
) -> FlagSupport:
    """Find out which XLA flags the job's Python knows, and tell the user what limits the answer."""
    for asked in [python] if python else pythons_of(command):
        if (support := known_flags.ask(asked)).version:
            break
    if support.doubt:
        complain(f"XLA flags are left out: {support.doubt}. --python names the job's Python.")
    if support.version:
        complain(f"these settings are for jaxlib {support.version}, as in {asked}")
    complain(CACHE_SKIPS_CHECK)
    return support


def settings(support: FlagSupport, given: Mapping[str, str], folder: str) -> dict[str, str]:
    """Return the variables to set, merged with those ``given``. Dumps go into ``folder``."""
    own = given.get("XLA_FLAGS", "")
    # The log lies in the folder itself, as XLA makes no folder for it. It has no rank in its name,
    # which would give each rank its own key in the compilation cache.
    dump, log = os.path.join(folder, f"xla-dump{_RANK}"), os.path.join(folder, "xla-autotune.txt")
    known = () if flags.names_a_file(own) else support.known
    added = flags.additions(flags.parsed(own), known, dump, log)
    text = " ".join(filter(None, [own, *map(flags.spelled, added, added.values())]))
    return verbose(given, VERBOSE_ENVIRONMENT) | ({"XLA_FLAGS": text} if text else {})


def as_shell(variables: Mapping[str, str]) -> str:
    return "".join(
        f"export {name}={_SHELL_RANK.join(map(shlex.quote, value.split(_RANK)))}\n"
        for name, value in variables.items()
    )


def as_json(variables: Mapping[str, str]) -> str:
    return json.dumps({k: v.replace(_RANK, "") for k, v in variables.items()}, indent=2) + "\n"


def as_kubernetes(variables: Mapping[str, str]) -> str:
    return "env:\n" + "".join(
        f"  - name: {name}\n    value: {json.dumps(value.replace(_RANK, ''))}\n"
        for name, value in variables.items()
    )
