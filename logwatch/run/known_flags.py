"""Ask a Python's own XLA which flags it knows, for ``--print-env``. An unknown flag ends a job.

No back end is started, so no GPU is touched.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from logwatch.xla.flags import ANCIENT, FUSIONS, WANTED, release

#: How long jaxlib may take to answer. Importing it from a network file system can be slow.
SECONDS = 60
#: XLA exits with a list of the flags that it does not know. These two made-up flags come first and
#: last, so the list is complete if both are on it.
_CANARIES = ("xla_logwatch_first", "xla_logwatch_last")
_SCRIPT = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.path[:] = [entry for entry in sys.path if entry]
import jaxlib.version
print("\\nlogwatch", jaxlib.version.__version__, *sys.path, sep="\\0", flush=True)
from jaxlib import xla_client
xla_client.CompileOptions().executable_build_options.debug_options
"""
_DISTRIBUTION = re.compile(r"(\w+)-(\d[^-]*)\.dist-info")
#: From this version on, TensorFlow's copy of XLA is newer than that of jax 0.4.30.
_RECENT_TENSORFLOW = (2, 18)


class FlagSupport(NamedTuple):
    #: The version of jaxlib, or nothing if it did not answer.
    version: str
    known: Sequence[str]
    #: Why flags are held back, as a clause.
    doubt: str = ""


def ask(python: str) -> FlagSupport:
    """Return which of logwatch's flags a Python's XLA knows, from its error about unknown ones."""
    names = (_CANARIES[0], *WANTED, _CANARIES[1])
    values = [f"--{name}={'false' if name == FUSIONS else 'x'}" for name in names]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_CPP_")}
    environment.update(XLA_FLAGS=" ".join(values), JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    try:
        done = subprocess.run(
            [python, "-c", _SCRIPT],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        return FlagSupport("", (), f"jaxlib did not answer within {SECONDS} s")
    except OSError as error:
        return FlagSupport("", (), f"{python} cannot be run ({error.strerror})")
    _, found, said = os.fsdecode(done.stdout).partition("\nlogwatch\0")
    if not found:
        return FlagSupport("", (), f"{python} cannot import jaxlib")
    version, *folders = said.partition("\n")[0].split("\0")
    listed = re.search(r"Unknown flags? in XLA_FLAGS:(.*)", os.fsdecode(done.stderr))
    unknown = re.findall(r"--(\w+)", listed[1]) if listed else []
    if not all(canary in unknown for canary in _CANARIES):
        return FlagSupport(version, (), f"jaxlib {version} did not say which flags it knows")
    # jax 0.4.30 goes on past the end of its list, with flags that it knows.
    unknown = unknown[: unknown.index(_CANARIES[1])]
    known = [name for name in WANTED if name not in unknown]
    return _limited_by_other_xla(FlagSupport(version, known), folders)


def _limited_by_other_xla(support: FlagSupport, folders: Iterable[str]) -> FlagSupport:
    """Hold back flags that another copy of XLA in these folders may not know.

    A GPU plugin or TensorFlow reads XLA_FLAGS too, and it is not safe to load one to ask it.
    """
    for name, version in _installed(folders).items():
        if re.fullmatch(r"jax_\w+_pjrt", name) and release(version) != release(support.version):
            doubt = f"{name} {version} is not of the same release as jaxlib {support.version}"
            return FlagSupport(support.version, (), doubt)
        tensorflow = name in ("tensorflow", "tensorflow_cpu", "tensorflow_gpu")
        if name in ("libtpu", "libtpu_nightly", "torch_xla") or (
            tensorflow and release(version) < _RECENT_TENSORFLOW
        ):
            known = [flag for flag in support.known if flag in ANCIENT]
            support = FlagSupport(support.version, known, f"{name} {version} has an XLA of its own")
    return support


def _installed(folders: Iterable[str]) -> dict[str, str]:
    """Return the version of each distribution in some folders of ``sys.path``."""
    versions: dict[str, str] = {}
    for folder in folders:
        try:
            names = os.listdir(folder)
        except OSError:
            continue
        for found in filter(None, map(_DISTRIBUTION.fullmatch, names)):
            versions.setdefault(found[1].lower(), found[2])
    return versions
