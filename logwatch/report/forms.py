"""The forms that a report can take."""

import os
from enum import StrEnum


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"

    @classmethod
    def of(cls, file: str | None) -> "Form":
        """Return the form that a file's suffix asks for, or else text."""
        return _BY_SUFFIX.get(os.path.splitext(file or "")[1].lower(), cls.TEXT)

    @property
    def quotes(self) -> bool:
        """Whether the form quotes the log's lines."""
        return self in (Form.MARKDOWN, Form.HTML)


_BY_SUFFIX = {
    ".json": Form.JSON,
    ".md": Form.MARKDOWN,
    ".markdown": Form.MARKDOWN,
    ".html": Form.HTML,
    ".htm": Form.HTML,
}
