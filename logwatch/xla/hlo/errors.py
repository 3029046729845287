"""What can go wrong with HLO text."""

from logwatch.model.errors import LogwatchError


class HloError(LogwatchError):
    """The text is not HLO, or is cut off. The caller adds the file's name to the message."""


class UnsupportedError(LogwatchError):
    """An operation cannot be evaluated. The message is a noun phrase that names what it holds."""


#: The exceptions raised for text that parses but is invalid, as when shapes disagree or an
#: attribute is missing.
NONSENSE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
