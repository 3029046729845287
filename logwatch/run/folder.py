"""The run's folder: the hook, the kept output, and a folder for each process of the job.

Nothing outside it is ever deleted.
"""

import ast
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from logwatch.run import layout, variables
from logwatch.xla import flags
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

Record = dict[str, Any]

#: The job's Python need not have logwatch, so these files are copied into a package of this name.
_PACKAGE = "_logwatch_job"
_MODULES = ("hook.py", "layout.py", "log_pipe.py", "recorder.py", "variables.py")
_OWN_IMPORT = re.compile(r"^from logwatch\.(?:xla|run)", re.MULTILINE)
#: These start processes on hosts that share the working folder, but seldom /tmp.
_LAUNCHERS = ("srun", "mpirun", "mpiexec", "jsrun", "aprun", "horovodrun", "deepspeed")
#: This must be valid in any Python, however old. It ends by importing the sitecustomize it hides.
#: If there is none, Python takes the ImportError for this module's absence, and says nothing.
_SITECUSTOMIZE = f"""\
import os, sys
here = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.version_info >= (3, 9):
        from {_PACKAGE} import hook
        try:
            hook.start(os.path.dirname(here), {VERBOSE_ENVIRONMENT!r})
        finally:
            hook.forget_package("{_PACKAGE}")
except Exception:
    pass
sys.path[:] = [entry for entry in sys.path if os.path.normpath(entry) != here]
this = sys.modules.pop("sitecustomize")
import sitecustomize
"""


def default_parent(command: Sequence[str], environment: Mapping[str, str]) -> str:
    """Return where to make the run's folder: in the working folder if the job may span hosts."""
    many_hosts = environment.get("SLURM_JOB_NUM_NODES", "1") != "1"
    many_hosts |= any(os.path.basename(word) in _LAUNCHERS for word in command)
    if many_hosts and os.access(".", os.W_OK) and os.pathsep not in os.getcwd():
        return os.getcwd()
    return tempfile.gettempdir()


def side_effects(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return notices on how the hook may have made a job fail.

    The hook hides its PYTHONPATH from Python, but a shell script still sees it.
    """
    if environment.get("PYTHONPATH") or os.path.basename(command[0]).startswith("python"):
        return []
    return [
        "The job failed. If it could not import a module: its shell scripts find PYTHONPATH set by "
        "logwatch, so a default such as ${PYTHONPATH:-src} is not used. Set it before logwatch run."
    ]


class RunFolder:
    """Making one creates the folder, and installs the hook in it."""

    def __init__(self, parent: str) -> None:
        self.started_in = os.getcwd()
        parent = os.path.abspath(parent)
        if os.pathsep in parent:
            raise OSError(errno.EINVAL, "PYTHONPATH cannot hold a path with a colon", parent)
        os.makedirs(parent, exist_ok=True)
        self.path = Path(tempfile.mkdtemp(prefix="logwatch-run-", dir=parent))
        #: When the run started, by the clock of the file system, which may not be this host's.
        self.started_at = self.path.stat().st_mtime
        self.ranks = self.path / layout.RANKS
        self._hook = self.path / variables.HOOK_FOLDER / "sitecustomize.py"
        try:
            self._install()
        except OSError:
            self.remove()
            raise

    def _install(self) -> None:
        package = self._hook.with_name(_PACKAGE)
        package.mkdir(parents=True)
        self.ranks.mkdir()
        (self.path / layout.RECORDS_WHOLE).touch()
        (package / "__init__.py").touch()
        for source in (*map(Path(__file__).with_name, _MODULES), Path(flags.__file__)):
            text = _OWN_IMPORT.sub(f"from {_PACKAGE}", source.read_text())
            (package / source.name).write_text(text)
        self._hook.write_text(_SITECUSTOMIZE)

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that start the hook. They replace those of an enclosing run."""
        path = given.get("PYTHONPATH")
        if outer := given.get(variables.FOLDER):
            path = variables.without_hook(path, outer)
        run = str(self.path)
        return {variables.FOLDER: run, "PYTHONPATH": variables.with_hook(path, run)}

    def command(self, given: Sequence[str]) -> list[str]:
        """Return the command, with the hook added to a PYTHONPATH that it sets by ``env``.

        That covers ``env PYTHONPATH=... job``, by itself or directly after a launcher.
        """
        words = list(given)
        names = [os.path.basename(word) for word in words]
        start = 0
        if names[0] in _LAUNCHERS:
            options = (n for n, word in enumerate(words) if n and word[:1] not in "-0123456789")
            start = next(options, 0)
        if names[start] == "env":
            for n in range(start + 1, len(words)):
                name, assigns, value = words[n].partition("=")
                if not assigns:
                    break
                if name == "PYTHONPATH":
                    words[n] = f"{name}={variables.with_hook(value, str(self.path))}"
        return words

    def processes(self) -> list[Path]:
        try:
            return sorted(self.ranks.iterdir())
        except OSError:
            return []

    def records(self) -> dict[Path, Record]:
        """Return the record of each process, by its folder."""
        records = {}
        for folder in self.processes():
            with suppress(OSError, ValueError, SyntaxError):
                records[folder] = ast.literal_eval((folder / layout.RECORD).read_text())
        return records

    @property
    def was_deleted(self) -> bool:
        """Whether the folder was deleted during the run.

        Its mere presence does not show that, because XLA makes the folders above a dump again.
        """
        return not (self._hook.exists() and self.ranks.is_dir())

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
