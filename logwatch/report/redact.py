"""Take home folders, user names and host names out of a report.

Names are learnt where their place gives them away, such as a home path or a launcher's prefix, and
are then replaced wherever they stand. docs/reports.md says what this cannot catch.
"""

import dataclasses
import getpass
import os
import re
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel

from logwatch.parse.prefixes import LOG_PREFIX

T = TypeVar("T")
#: Takes a text, and whether it is one of logwatch's own sentences.
_Change = Callable[[str, bool], str]

#: A separator of a path, also as JSON and the repr of a string spell it.
_S = r"(?:\\{0,4}/|\\{1,8})"
_NAME = r"[\w$][\w.@+$\-]{0,63}(?<![.])"
_HOME = re.compile(
    rf"""(?:(?<![\w.~\-])|(?<=\\[nrt])|(?<=-[IL]))
    (?:
        (?:[A-Za-z]:)?(?:{_S}[\w.\-]{{1,64}}+){{0,6}}?
        {_S}(?:home(?:s|dirs?|\d+|[_\-]\w+)?|\w{{1,8}}[_\-]?home|[Uu]sers|u(?={_S}[a-z])
               |user(?={_S}[a-z]{_S}))
        # a group or a domain, an initial, or a number
        (?:{_S}[\w\-]{{1,32}}+{_S}(?P<initial>[a-z])(?={_S}(?P=initial)\w+{_S})
          |/[A-Z][A-Z\d\-]{{1,15}}+(?=\\[a-z])
          |{_S}(?:[a-z]|\d+|users)(?={_S}\w))?
        {_S}(?P<user>[A-Z]\w*\ [A-Z]\w*(?={_S})|{_NAME})
      | {_S}root(?![\w.\-])
    )""",
    re.VERBOSE,
)
#: What follows NAME@host in the prompts of bash and zsh.
_PROMPT_END = r"(?::[~/]|\ [~\w/.\-]+(?:\]|\ %))"
_USERS = re.compile(
    rf"""(?:/home/|/Users/|pytest-of-|_bazel_|torchinductor_|(?<![\w/.~])~(?=[a-z]\w*/)
          |\b(?:USER|LOGNAME|USERNAME|SLURM_JOB_USER)=)({_NAME})
      | (?<![\w.\-])([a-z][\w.\-]{{0,31}}+)@(?=[A-Za-z][\w.\-]*+{_PROMPT_END})""",
    re.VERBOSE,
)
_H = r"[A-Za-z0-9][\w.\-]{0,252}+(?<![.\-])"
_HOST_WORD = r"[A-Za-z][\w.\-]{0,252}+"
_Q = r"""\\{0,7}["']?"""
_HOSTS = [
    re.compile(pattern, re.VERBOSE | re.MULTILINE)
    for pattern in (
        # journald and syslog
        rf"""\d\d:\d\d:\d\d\S{{0,20}}\ +({_H})\ [\w.@/\-]++
             (?:\[\d+\]:|:\ (?=[IWEF]\d{{4}}|\d{{4}}-))""",
        rf"\d\.\d{{6}}\]?\ ({_H})\ [\w.@\-]++\[\d+\]:",
        # NCCL, Open MPI and kubectl
        rf"(?<![\w.\-])({_HOST_WORD}):\d+:\d+\ \[\d+\]\ NCCL",
        rf"\[({_HOST_WORD}):\d{{3,}}(?::\d+)*\]",
        rf"\[pod/({_H})/",
        # Slurm
        rf"\bsrun:\ (?:error:\ )?({_HOST_WORD}):\ tasks?\ \d",
        rf"\*\*\*\ (?:JOB|STEP)\ \S+\ ON\ ({_HOST_WORD})\ ",
        # a field of JSON, a variable or a sentence
        rf"""(?i:(?<![a-z])(?:host|node|pod|instance|master|coordinator)
             [_.\-]?(?:name|list|addr|address|ip)?|\bip)
             {_Q}\ ?[=:]\ ?{_Q}(?!\d+(?![\w.]))({_H})(?![\[(/])""",
        rf"\b(?:[Oo]n|[Ff]rom|[Tt]o)\ (?:host|node)\ {_Q}(?=[\w.\-]*[\d.])({_HOST_WORD})",
        # addresses
        rf"[a-z]://(?:[^\s/@]{{1,200}}@)?({_H})",
        rf"\w@({_HOST_WORD})(?={_PROMPT_END})",
        r"""(?<![\w.\-])((?:[a-zA-Z][\w\-]{0,62}+\.){1,8}
            (?:internal|local|localdomain|lan|corp|cluster|edu|gov|com|org|net|ac\.[a-z]{2}))
            (?![\w\-(]|\.\w)""",
        r"(?<![\w.\-])(ip-\d+-\d+-\d+-\d+)(?!\d)",
        # A version can have four numbers too, so other addresses need a port.
        r"(?<![\w.])((?:10\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+)(?!\.?\d)",
        r"(?<![\w.])(\d+\.\d+\.\d+\.\d+):\d",
    )
]
#: A label before XLA's own prefix, as pdsh, clush, Compose and site wrappers put it there.
_LABEL = re.compile(
    rf"(?:^|(?<=[\s>#]))(?:({_HOST_WORD})(?::\s|\s+\|\s)|\[({_HOST_WORD})(?:[:/ ]\d+)?\]:?\s?)"
    r"(?=[\s\d:]*$|\[)"
)
#: A word that is all of the label, but for a time. Only a digit in it tells it from other text.
_BARE_LABEL = re.compile(rf"(?:\d\S*\s+){{0,2}}\(?(?=[a-z][\w.\-]*\d)({_HOST_WORD})[)|\s]\s*")
_NO_HOST = re.compile(
    r"(?:rank|default|step|epoch|iter|task|proc|slice|replica|loss|pid)[_\-]?\d*|\d+|.{1,2}"
    r"|info|warn|warning|error|debug|fatal|stdout|stderr|null|none|true|false|unknown|localhost"
    r"|127\.0\.0\.1|0\.0\.0\.0|gpu|cpu|cuda|host|node|name|github\.com|.*\.readthedocs\.io"
    r"|(?:.*\.)?(?:pytorch|numpy|tensorflow|openxla|python|pytest|apache)\.org",
    re.IGNORECASE,
)
#: Accounts that name nobody. As words they mean other things, so they go only from home paths.
_SHARED_ACCOUNTS = frozenset(
    {"root", "user", "users", "ubuntu", "admin", "runner", "test", "app", "dev", "jax", "xla"}
)
#: Fields that hold logwatch's own words, which programs and pages go by.
_FIXED = frozenset({
    "id", "aliases", "baseline_ids", "source", "kind", "wrong_side", "evidence", "fault",
    "patterns", "kept_side", "at_risk", "identified_by", "dtype", "basis", "status",
    "less_precise", "logwatch", "risk",
})  # fmt: skip
#: Fields of logwatch's own sentences. A word that stands free there is no name, whoever has it.
_PROSE = frozenset({"headline", "lead", "reason", "risk_reason", "next_steps"})
_FREE_WORD = re.compile(r"(?<![^ ])[A-Za-z]+(?=[.,:;]?(?: |$))")


def redacted(value: T, context: Iterable[str] = ()) -> T:
    """Return a copy of a report, or of any of its parts. ``context`` is more text to learn from."""
    texts: dict[str, None] = {}
    _rewritten(value, lambda text, _: texts.setdefault(text) or text)
    names = _Names()
    for text in (*texts, *context):
        names.learn(text)
    names.learn_this_machine()
    copy: T = _rewritten(value, cache(names.cleaner()))
    return copy


def _rewritten(value: Any, change: _Change, is_prose: bool = False) -> Any:
    """Walk every field, so that one which is added to the report later is covered too."""
    if isinstance(value, str):
        return change(value, is_prose)
    if isinstance(value, dict):
        return {key: _rewritten(item, change) for key, item in value.items()}
    if isinstance(value, BaseModel):
        return value.model_copy(update=_fields(value, type(value).model_fields, change))
    if hasattr(value, "_fields"):
        return value._replace(**_fields(value, value._fields, change))
    if isinstance(value, list | tuple):
        return type(value)(_rewritten(item, change, is_prose) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return dataclasses.replace(value, **_fields(value, names, change))
    return value


def _fields(value: Any, names: Iterable[str], change: _Change) -> dict[str, Any]:
    free = (name for name in names if name not in _FIXED)
    return {name: _rewritten(getattr(value, name), change, name in _PROSE) for name in free}


class _Names:
    def __init__(self) -> None:
        #: What stands for each, by its name in lower case.
        self._homes: dict[str, str] = {}
        self._words: dict[str, str] = {}
        self._hosts = 0
        self._own_homes: set[str] = set()

    def learn(self, text: str) -> None:
        for found in _HOME.finditer(text):
            self._add_user(found["user"] or "root", has_home=True)
        for found in _USERS.finditer(text):
            self._add_user(found[1] or found[2])
        for pattern in _HOSTS:
            for host in pattern.findall(text):
                self._add_host(host)
        for line in text.splitlines():
            if prefix := LOG_PREFIX.search(line):
                for found in _LABEL.finditer(line[: prefix.start()][-400:]):
                    self._add_host(found[1] or found[2])
                if bare := _BARE_LABEL.fullmatch(line[: min(prefix.start(), 400)]):
                    self._add_host(bare[1])

    def learn_this_machine(self) -> None:
        self._add_host(socket.gethostname())
        with suppress(KeyError, OSError):
            self._add_user(getpass.getuser())
        home = os.path.expanduser("~").rstrip("/")
        if home.count("/") > 1:
            self._own_homes = {home, os.path.realpath(home)}
            if found := _HOME.match(home):
                self._add_user(found["user"] or "root")

    def cleaner(self) -> _Change:
        own = _any_of(self._own_homes, r"(?<![\w.\-])", r"(?![\w.\-])")
        # An underscore or an escape ends a word here: alice_run.log, "\nalice".
        words = _any_of(self._words, r"(?:(?<![^\W_])|(?<=\\[nrt]))", r"(?![^\W_])")

        def home(found: re.Match[str]) -> str:
            return self._homes.get((found["user"] or "root").lower(), "~")

        def clean(text: str, is_prose: bool) -> str:
            def word(found: re.Match[str]) -> str:
                is_own = is_prose and _FREE_WORD.match(found.string, found.start())
                return found[0] if is_own else self._words.get(found[0].lower(), "HOST")

            return words.sub(word, _HOME.sub(home, own.sub("~", text)))

        return clean

    def _add_user(self, name: str, has_home: bool = False) -> None:
        name = name.lower()
        if has_home:
            # Two people's files of one name stay apart.
            self._homes.setdefault(name, f"~USER{len(self._homes) + 1}" if self._homes else "~")
        if len(name) > 2 and name not in _SHARED_ACCOUNTS and not name.isdecimal():
            self._words.setdefault(name, "USER")

    def _add_host(self, name: str) -> None:
        name = name.lower().rstrip(".")
        if _NO_HOST.fullmatch(name) or name in self._words:
            return
        short = name.partition(".")[0]
        # The first part of example.com is no name of its own, but that of gpu-07.example.com is.
        is_name = not _NO_HOST.fullmatch(short) and (name.count(".") > 1 or not short.isalpha())
        if not (is_name and short in self._words):
            self._hosts += 1
        label = f"HOST{self._hosts}"
        self._words[name] = self._words.setdefault(short, label) if is_name else label


def _any_of(texts: Iterable[str], before: str, after: str) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
    return re.compile(f"{before}(?:{choices}){after}", re.IGNORECASE)
