"""Make text from a log safe to show."""


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on or hide: escapes, controls, direction marks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", " "))
