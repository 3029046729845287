"""The layout of a format file. docs/formats.md describes it for people who write one."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Role = Literal["sample", "closes", "opens", "detail", "extreme", "context", "quoted"]
Scope = Literal["thread", "record", "file"]
#: An anchor or a cue. One of under four characters would hit too many lines, and slow the search.
SearchLiteral = Annotated[str, Field(min_length=4, pattern=r"^[^\r\n]+$")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class LineSpec(_Table):
    role: Role
    pattern: str
    cue: SearchLiteral | None = None
    set: dict[str, str] = {}
    then: tuple[str, ...] = ()
    group: str | None = None
    last: bool = False
    claims: bool = False
    provisional: bool = False
    repeats: str | None = None
    scope: Scope | None = None
    notice: str | None = None


class ExampleSpec(_Table):
    log: str
    expect: list[dict[str, str | list[tuple[int, float, float]]]]
    environment: dict[str, str] = {}


class FormatSpec(_Table):
    version: Literal[1]
    source: str
    description: str = ""
    #: The name of a module in ``logwatch.parse.decoders``.
    decoder: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")] | None = None
    anchors: list[SearchLiteral]
    cues: list[SearchLiteral] = []
    line: list[LineSpec] = Field(min_length=1)
    example: list[ExampleSpec] = []
