"""Separate the words that name a check from whatever else a job prints beside it.

A printout's label is free text, and ends up in reports and in the labels of metrics. So only words
of a few known forms are kept: identifiers, sizes, and settings such as ``n=64`` or ``dtype=bf16``.
"""

import re

#: A number of up to seven digits, or several as a shape. Longer ones are times, ids or PINs.
_SIZE = r"[-+]?\d{1,7}(?:\.\d{1,7})?(?:e[-+]?\d{1,3})?(?:[x\u00d7*,/:]\d{1,7})*"
#: A part of an identifier: conv2d, LayerNorm, GEMMv2, e4m3fn, m16n8k16. Generated tokens change
#: between cases and digits more often than these do.
_LETTERS = r"(?:[a-z]?[A-Z]{0,10}+(?:[^\W\d_A-Z]{2,20}+[A-Z]{0,6}+){0,4}+[a-z]?)"
_PART = re.compile(
    rf"{_SIZE}[A-Za-z]{{0,5}}|{_LETTERS}(?:\d{{1,5}}(?=\w{{0,8}}$){_LETTERS}\d{{0,4}})?"
    r"|(?:[a-z]\d{1,4}){1,4}[a-z]{0,4}|(?:[A-Z]\d{1,4}){1,4}"
)
#: A longer part of an identifier is more likely a token or a hash. The limit is an empirical
#: choice.
_MAX_PART = 24
_IDENTIFIER = re.compile(r"[\w#][\w.\-+/]*")
_BRACKETS = re.compile(r"[\[\](){},;|]|::|->")
_SETTING = re.compile(r"(?P<key>[^=:]+)[=:](?P<value>.+)")
_FIGURE = re.compile(
    rf"{_SIZE}|true|false|none|(?:\w+\.)?(?:b?float|bf|fp?|tf|u?int|[ius])\d{{1,2}}(?:_e\dm\d\w*)?",
    re.IGNORECASE,
)
#: Settings whose value names a kernel or its variant, and so may be a word.
_NAMING_KEY = re.compile(
    r"(?:\w+_)?(?:d?type|precision|backend|device|target|arch|kernel|op|fn|func|impl|algo|algorithm"
    r"|method|mode|variant|layout|layer|module|model|case|test|name|act|activation|padding|cuda)",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(
    r"secret|passw|passphrase|credential|bearer|authoriz|cookie"
    r"|(?<![a-z])(?:pwd|auth|user(?:_?name)?|login)(?![a-z])|(?:api|access|private)[_\-]?key"
    # Alone, these two are also the parts of a language model.
    r"|(?<![a-z])(?:token|key|pin|pass)\W{0,2}[=:]|(?:hf|gh|github|api|access|auth)[_\-]token",
    re.IGNORECASE,
)
#: The word after one of these is its value: an option, or a setting with spaces in it.
_TAKES_VALUE = re.compile(r"--?[A-Za-z][\w\-]*|export")
_PROGRESS_BAR = re.compile(r".*(?:%\|[^|]*\||(?:it|B)/s\]|s/it\]|━)")
_SPACED_SETTING = re.compile(r" *= *")
_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+""")


def naming_words(label: str) -> str:
    """Return a label without the words that do not name anything. Most labels stay as they are."""
    if bar := _PROGRESS_BAR.match(label):
        label = label[bar.end() :].strip()
    words = _WORD.findall(_SPACED_SETTING.sub("=", label))
    kept, is_value = [], False
    for word in words:
        # What follows "password:" or "Bearer" can be any number of words.
        if mentions_credential(word) and not _SETTING.fullmatch(word):
            break
        if _names_something(word) and not (is_value or _TAKES_VALUE.fullmatch(word)):
            kept.append(word)
        is_value = bool(_TAKES_VALUE.fullmatch(word))
    return label if kept == words else " ".join(kept).strip(" :,;|-")


def is_plain(text: str) -> bool:
    """Say whether a text is only words, sizes and settings, as the caption of a check is."""
    return naming_words(text) == text


def own_path(text: str) -> str:
    """Return the path that ends a text. A path can hold spaces, but only between plain words."""
    *before, last = text.split(" ")
    # Split at the separators, so that the folders of an absolute path count as words.
    if not before or is_plain(re.sub(r"^[A-Za-z]:|[/\\.~]", " ", " ".join(before)).strip()):
        return text
    return last


def mentions_credential(text: str) -> bool:
    return bool(_CREDENTIAL.search(text))


def _names_something(word: str) -> bool:
    if mentions_credential(word):
        return False
    # In shape=(3,4) the brackets belong to the value.
    word = re.sub(r"=[(\[]+", "=", word)
    return all(map(_is_name_or_setting, _BRACKETS.split(word)))


def _is_name_or_setting(text: str) -> bool:
    text = text.strip("'\"").rstrip(":.!?%")
    if not text or _FIGURE.fullmatch(text) or text in ("-", "+", "*", "/", "@", "&", "=", "=>"):
        return True
    if setting := _SETTING.fullmatch(text):
        key, value = setting["key"].strip("'\""), setting["value"].strip("'\"")
        is_named = _NAMING_KEY.fullmatch(key) and _is_name_or_setting(value)
        return _is_identifier(key) and bool(_FIGURE.fullmatch(value) or is_named)
    return _is_identifier(text)


def _is_identifier(text: str) -> bool:
    parts = re.split(r"[_.\-+/#]", text)
    return bool(_IDENTIFIER.fullmatch(text)) and all(
        len(part) <= _MAX_PART and _PART.fullmatch(part) for part in parts
    )
