"""The options that go with ``--replay``, in ``explain`` and ``fix``."""

from typing import Annotated

import typer

PythonOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="The job's Python, for --replay.")
]
TimeoutOption = Annotated[
    float, typer.Option(metavar="SECONDS", min=0.1, help="The limit for each step of a replay.")
]
