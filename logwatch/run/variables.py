"""The environment variables that carry logwatch to every process of a job.

They are PYTHONPATH, which starts the hook, the run's folder, and XLA's two logging settings.
XLA_FLAGS is never touched.

This file runs as each Python of the job starts. It must be valid in Python 3.9, and may import only
what is loaded by then: any other module could hide one of the job's, or be hidden by it.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

FOLDER = "LOGWATCH_RUN_FOLDER"
#: The hook's place inside the run's folder.
HOOK_FOLDER = "python"
#: Other spellings of the hook's path, which record that the job's PYTHONPATH was unset or empty.
_WAS_UNSET, _WAS_EMPTY = "/.", "/./"
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX")
_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def with_hook(python_path: "str | None", run: str) -> str:
    """Return the job's PYTHONPATH with the hook of the ``run`` folder in front."""
    hook = os.path.join(run, HOOK_FOLDER)
    own = without_hook(python_path, run)
    if own:
        return hook + os.pathsep + own
    return hook + (_WAS_UNSET if own is None else _WAS_EMPTY)


def without_hook(python_path: "str | None", run: str) -> "str | None":
    """Return what PYTHONPATH would be without logwatch; None if it would be unset.

    If it was unset, a script's ``PYTHONPATH=$PYTHONPATH:src`` gives ``:src``. Python takes that
    empty entry for the working folder, and jobs come to rely on it, so it is put back.
    """
    hook = os.path.join(run, HOOK_FOLDER)
    if python_path is None or python_path == hook + _WAS_UNSET:
        return None
    entries = [entry for entry in python_path.split(os.pathsep) if entry != hook]
    empty = (hook + _WAS_UNSET, hook + _WAS_EMPTY)
    return os.pathsep.join("" if entry in empty else entry for entry in entries)


def verbose(environment: "Mapping[str, str]", wanted: "Mapping[str, str]") -> "dict[str, str]":
    """Return the ``wanted`` logging settings, with the job's own modules and higher levels kept."""
    levels: dict[str, int] = {}
    for source in (wanted, environment):
        for entry in source.get("TF_CPP_VMODULE", "").split(","):
            name, _, level = entry.strip().partition("=")
            if name and level.isdecimal() and len(level) < 10:
                levels[name] = max(int(level), levels.get(name, 0))
    return {**wanted, "TF_CPP_VMODULE": ",".join(f"{n}={level}" for n, level in levels.items())}


def rank() -> str:
    """Return the rank that a launcher has given this process, or nothing."""
    return _first_number(_RANKS)


def rank_count() -> int:
    return int(_first_number(_SIZES) or 1)


def _first_number(names: "tuple[str, ...]") -> str:
    return next((os.environ[name] for name in names if os.environ.get(name, "").isdecimal()), "")
