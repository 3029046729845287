"""The lines with which pytest, unittest and Python divide their reports, and the tests in them."""

import re
from typing import Literal, NamedTuple

Kind = Literal[
    "start",
    "banner",
    "end",
    "heading",
    "captured",
    "summary",
    "unittest",
    "ran",
    "traceback",
    "chain",
]

_PARTS = {
    "FAILURES": "failures",
    "XFAILURES": "others",
    "ERRORS": "others",
    "RERUNS": "others",
    "PASSES": "passes",
    "XPASSES": "passes",
    "short test summary info": "summary",
    "warnings summary": "notes",
    "rerun test summary info": "notes",
    "slowest": "notes",
    "tests coverage": "notes",
}
_OUTCOME = r"x?failed|x?passed|skipped|deselected|errors?|warnings?|reruns?"
_COUNTS = rf"(?:\d++ (?:subtests )?(?:{_OUTCOME})(?:, )?){{1,20}}+ in \d[\d.]*+ ?s"
_ID = r"[^\W\d][\w.]{0,500}+"
_BANNER = rf"(?<![^ ])=++ (?P<title>{'|'.join(_PARTS)})(?: [\w ()]{{1,40}})? =++$"
_HEADING = r"(?:^_++|(?<![^ ])_{3,}+) (?P<title>[^_ ].{0,2000}?|_\w.{0,2000}?) _++$"
_SUMMARY = (
    r"(?<!\S)(?:FAILED|ERROR|SUBFAIL(?:ED)?(?P<sub> ?[\[(].{0,500}?[\])])?)"
    r" (?:\[[\d.]+s\] )?(?P<file>[^\s:]{0,500}+(?::\\[^\s:]++)?)::"
    r"(?P<title>(?:\w++::)*+\w++(?:\[.{0,2000}?\])?)(?:@\S+)?(?: -(?: (?P<rest>.*)|$)|$)"
)
_UNITTEST = (
    r"(?<!\S)(?:FAIL|ERROR)(?: \[[\d.]+s\])?: (?P<title>(?P<function>\w++)"
    r"(?P<before> ?[(\[].{0,1000}?)?? \((?P<path>\w++(?:\.\w++)++)\)"
    r"(?P<after> \[.*\]| (?:\[.*\] )?\(.*\))?)$"
)
#: Each has a literal that its lines hold, to spare the others the pattern.
_MARKS: tuple[tuple[Kind, str, re.Pattern[str]], ...] = (
    ("banner", "= ", re.compile(_BANNER)),
    ("start", "= test session", re.compile(r"(?<![^ ])=++ test session starts =++$")),
    ("end", " in ", re.compile(rf"(?:^|(?<![^ ])=++ ){_COUNTS}")),
    ("heading", " _", re.compile(_HEADING)),
    ("captured", "- Captured ", re.compile(r"(?<![^ ])-++ Captured \w+ \w+ -++$")),
    ("summary", "::", re.compile(_SUMMARY)),
    ("unittest", " (", re.compile(_UNITTEST)),
    ("ran", "Ran ", re.compile(r"^Ran \d+ tests? in ")),
    ("traceback", "Traceback (", re.compile(r"Traceback \(most recent call last\):?$")),
    ("chain", " above exception", re.compile(r"[Tt]he above exception(?:, another| was the)")),
)
_TEST_ID = re.compile(
    rf"(?:ERROR at \w+ of )?(?P<name>(?P<test>{_ID})(?:\[(?P<own>.*?)\])?(?P<sub> [\[(].*[\])])?)"
)
_TYPE = re.compile(
    r"(?<![a-z\d])(?:b?float(?:16|32|64)|float8_e\dm\d[a-z]*|bf16|fp?(?:16|32|64)|half)(?![a-z\d])",
    re.IGNORECASE,
)
_SPELLINGS = {"bf16": "bfloat16", "half": "float16"}


class Mark(NamedTuple):
    kind: Kind
    found: re.Match[str]

    @property
    def part(self) -> str:
        """The part of pytest's report that a banner opens."""
        return _PARTS[self.found["title"]]


def mark_of(text: str) -> Mark | None:
    for kind, literal, pattern in _MARKS:
        if literal in text and (found := pattern.search(text)):
            return Mark(kind, found)
    return None


def pytest_heading(title: str) -> dict[str, str]:
    """Return the fields of the test over a traceback, or none if the title is no test's."""
    found = _TEST_ID.fullmatch(title)
    if not found:
        return {}
    return _test(found["name"], found["test"], "pytest", found["own"], found["sub"])


def pytest_summary(found: re.Match[str]) -> dict[str, str]:
    path, _, own = found["title"].partition("[")
    sub = (found["sub"] or "").strip()
    name = f"{found['title']} {sub}".rstrip()
    fields = _test(name, path.replace("::", "."), "pytest", own[:-1], sub)
    return fields | ({"test_file": found["file"]} if found["file"] else {})


def unittest_heading(found: re.Match[str]) -> dict[str, str]:
    function, path = found["function"], found["path"].split(".")
    # Since Python 3.11 the path ends with the function.
    owner = path[-2] if path[-1] == function else path[-1]
    return _test(found["title"], f"{owner}.{function}", "unittest", found["before"], found["after"])


def _test(name: str, test: str, runner: str, *parameters: str | None) -> dict[str, str]:
    # The key is the same in a heading and in the summary, where releases word subtests differently.
    fields = {"name": name, "test": test, "runner": runner, "key": f"{test} {parameters[0] or ''}"}
    given = [text.strip() for text in parameters if text]
    if joined := " ".join(text[1:-1] if text[0] + text[-1] == "()" else text for text in given):
        fields["parameters"] = joined
    return fields


def types_in(text: str) -> set[str]:
    """Return the floating-point types that a text names, in NumPy's spelling."""
    names = (found.lower() for found in _TYPE.findall(text))
    return {_SPELLINGS.get(name) or re.sub(r"^fp?(?=\d)", "float", name) for name in names}
