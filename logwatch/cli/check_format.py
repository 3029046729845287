"""``logwatch check-format``: check format files against their examples."""

from collections.abc import Iterator
from typing import Annotated

import typer

from logwatch.cli import console
from logwatch.model.errors import LogwatchError
from logwatch.parse.examples import Checked, check_formats
from logwatch.report.terminal import printable


def check_format_command(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="FILE_OR_DIR", help="Format files (TOML), or folders of them."),
    ],
) -> None:
    """Check format files against their own examples.

    \b
    Examples:
      logwatch check-format formats/mytuner.toml
      logwatch check-format formats/ && logwatch explain job.log --parsers formats/

    Exit status: 0 if every example gives what it expects; 1 if one does not, or a file has none;
    2 if a file cannot be read or used.
    """
    try:
        results = check_formats(paths)
    except LogwatchError as error:
        console.fail(str(error))
    console.write(f"{printable(line)}\n" for result in results for line in _lines(result))
    if any(result.problems for result in results):
        raise typer.Exit(console.EXIT_FOUND)


def _lines(result: Checked) -> Iterator[str]:
    if not result.problems:
        yield f"{result.file}: ok, {result.examples} example{'s' * (result.examples > 1)}"
    for problem in result.problems:
        yield f"{result.file}: {problem}"
