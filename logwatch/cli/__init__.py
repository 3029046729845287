"""The command line: one module for each command."""

from typing import Annotated

import typer

from logwatch.cli.check_format import check_format_command
from logwatch.cli.check_step import check_step_command
from logwatch.cli.explain import explain_command
from logwatch.cli.fix import fix_command
from logwatch.cli.replay import replay_command
from logwatch.cli.run import CONTEXT, run_command
from logwatch.cli.schema import schema_command
from logwatch.cli.verify import verify_command
from logwatch.cli.watch import watch_command
from logwatch.version import VERSION

app = typer.Typer(
    name="logwatch",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("explain")(explain_command)
app.command("watch")(watch_command)
app.command("run", context_settings=CONTEXT)(run_command)
app.command("fix")(fix_command)
app.command("replay")(replay_command)
app.command("verify")(verify_command)
app.command("check-step")(check_step_command)
app.command("check-format")(check_format_command)
app.command("schema")(schema_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"logwatch {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", is_eager=True, callback=_show_version),
    ] = False,
) -> None:
    """Explain the mismatch warnings of XLA's autotuner: which kernel, how large, which side."""
