"""Take this machine's paths and names out of text, and leave XLA's own wording as it is.

``logwatch.report.redact`` guesses at names in other people's logs, and needs pydantic. Here the
names are known, and the text must stay fit to be parsed.
"""

import getpass
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

#: An absolute path, in which a known folder may hold spaces. A slash after a word or a bracket is
#: part of an operation's name, a type's URL or a unit, and one after a star ends a comment of HLO.
_PATH = r"(?:(?<![\w.)\]}>*/~])|(?<=\\n)|(?<=file://))(?:%s|/[\w.@+\-]+)(?:/+[\w.@+~=\-]+)*"
_IDENTIFIERS = re.compile(
    r"\b(?:GPU|MIG)-[0-9a-f]{8}-[0-9a-f\-]{27}\b|\b(?:10\.\d+|192\.168|172\.\d+)\.\d+\.\d+\b"
)
#: Names that identify nobody.
_COMMON = frozenset({"root", "user", "localhost", "job", "jax", "xla", "gpu", "cpu", "python"})
#: A path's last part is kept only if it is a program's file, as a folder may be named for someone.
_PROGRAM_FILE = re.compile(r"[\w.\-]+\.(?:py|cc|h|so[\d.]*|txt|json|log)|python[\d.]*|ptxas")


def own_names() -> set[str]:
    host = socket.gethostname()
    names = {host, host.partition(".")[0], Path.home().name}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    return names


class Anonymizer:
    """Replaces absolute paths, and ``names`` where they stand as words.

    A name that ``vocabulary`` holds is a word of XLA's too, such as a cluster called "triton", and
    is kept: replacing it would garble the logs.
    """

    def __init__(self, folders: Iterable[Path], names: Iterable[str], vocabulary: str) -> None:
        known = sorted({str(folder) for folder in folders if folder.name}, key=len, reverse=True)
        self._folders = known
        self._path = re.compile(_PATH % ("|".join(map(re.escape, known)) or "(?!)"))
        words = set(re.findall(r"[A-Za-z\d]+", self.without_paths(vocabulary))) | _COMMON
        private = {name for name in names if len(name) > 1 and not name.isdecimal()} - words
        choices = "|".join(map(re.escape, sorted(private, key=len, reverse=True))) or "(?!)"
        self._name = re.compile(rf"(?:(?<![^\W_])|(?<=\\n))(?:{choices})(?![^\W_])")

    def __call__(self, text: str) -> str:
        return self._name.sub("NAME", _IDENTIFIERS.sub("ID", self.without_paths(text)))

    def has_folder(self, text: str) -> bool:
        return any(f"{folder}/" in text for folder in self._folders)

    def without_paths(self, text: str) -> str:
        return self._path.sub(_shortened, text)


def _shortened(found: re.Match[str]) -> str:
    path = found[0]
    # One letter or number after a slash is a byte of a binary field, or part of a fraction.
    if path.count("/") == 1 and (len(path) < 5 or found.string.startswith("\\", found.end())):
        return path
    _, installed, inside = path.rpartition("site-packages/")
    last = path.rpartition("/")[2]
    if installed:
        return f"PATH/site-packages/{inside}"
    return f"PATH/{last}" if _PROGRAM_FILE.fullmatch(last) else "PATH"
