"""Put back the line breaks of a traceback that was printed, or pasted, as one line."""

import re

#: Line breaks as the repr of a string and syslog spell them, but not in a Windows path or an id.
_SPELLED = re.compile(
    r"""(?P<kept>File\ "[^"]{1,500}+"
          | (?<![\w.\-\\])[\w.\-]*+:?(?:\\++[\w.\-]++){1,40}+(?<=\.py)
          | (?<=\w)\[[^\]\s]{1,200}+\])
      | (?<!\\)(?:\\++r)?\\++n | (?:\#015)?\#012""",
    re.VERBOSE,
)
_ESCAPED_QUOTE = re.compile(r"(?<!\\)\\++(['\"])")
#: Text after a line that always ends shows that the line breaks have become spaces.
_RUNS_ON = re.compile(r"most recent call last\): ++File |___ ++(?:\S{1,300}\.py:\d|def |@|\w+ = )")
#: Text that is always a whole line, or always starts one.
_LANDMARK = re.compile(
    r"""(?<![^ ])(?:
        (?P<whole>_{3,}+\ \S.{0,500}?\ _{3,}+ | ={3,}+\ [^=]{1,100}\ ={3,}+ | -{20,}+ | ={20,}+
          | Traceback\ \(most\ recent\ call\ last\):
          | (?:FAIL|ERROR):\ \w++\ \([\w.]++\)(?:\ \([^()]{0,200}\))?
          | File\ "[^"]{1,500}+",\ line\ \d++(?:,\ in\ \S++)?
          | \S{1,300}\.py:\d++:\ (?:in\ \S++|\w*Error)?)
      | E\ ++(?:AssertionError)? | >\ {3}
      | (?:SUB)?FAILED(?:\([^()]{0,200}\))?\ [^\s:]{1,300}::.{1,500}?\ -\ (?:[\w.]+:\ )*+
      | (?:[\w.]{1,200}(?:Error|Exception):\ )++ | Ran\ \d++\ test | target:\ )""",
    re.VERBOSE,
)
#: A shorter text is too short to be a whole report.
_MIN_JOINED = 100


def broken(text: str) -> list[str]:
    """Return the lines in a text, with their indentation."""
    if "\\n" in text or "#012" in text:
        lines, start = [], 0
        for found in _SPELLED.finditer(text):
            if not found["kept"]:
                lines.append(text[start : found.start()])
                start = found.end()
        if lines:
            return [_ESCAPED_QUOTE.sub(r"\1", line) for line in [*lines, text[start:]]]
    if len(text) < _MIN_JOINED or not _RUNS_ON.search(text):
        return [text]
    lines, start = [], 0
    for found in _LANDMARK.finditer(text):
        lines += [text[start : found.start()], *([found[0]] if found["whole"] else [])]
        start = found.end() + 1 if found["whole"] else found.start()
    return [line for line in [*lines, text[start:]] if line.strip()]
