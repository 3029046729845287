"""``logwatch verify``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from logwatch.cli import console, files
from logwatch.model.errors import LogwatchError
from logwatch.report.progress import stages


def _function(text: str) -> Any:
    return typer.Option(metavar="NAME", help=f"{text}: a name in MODULE, or MODULE:NAME.")


def verify_command(
    target: Annotated[
        str,
        typer.Argument(
            metavar="MODULE:NAME", help="A file or a dotted module, and a name that it defines."
        ),
    ],
    reference: Annotated[str | None, _function("The reference")] = None,
    make_inputs: Annotated[str | None, _function("What makes the inputs")] = None,
    epilogue: Annotated[str | None, _function("What follows the matmul")] = None,
    rtol: Annotated[
        float | None, typer.Option(metavar="X", help="The test's own relative tolerance.")
    ] = None,
    atol: Annotated[
        float | None, typer.Option(metavar="X", help="The test's own absolute tolerance.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="How many seeds to try. Default: 100.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Allow the rounding of tf32, f16 or bf16.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="GATE", help="Leave a gate out. May be repeated.")
    ] = None,
    save: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write the inputs that fail as .npz files.")
    ] = None,
    form: files.PlainOption = None,
    output: files.OutputOption = None,
) -> None:
    """Put any kernel through twelve gates and a seed search.

    NAME is the candidate, in a module that also defines reference and make_inputs. Or it is a dict
    of the arguments of logwatch.verify(), a tuple of the first three, or a function that returns
    either. The module is imported and run.

    \b
    Examples:
      logwatch verify examples/softmax.py:naive
      logwatch verify kernels.attention:case --rtol 1e-2 --atol 1e-3 --seeds 2000
      logwatch verify kernels.py:fused --reference unfused --save failing/ --format json

    Exit status: 1 if a gate fails or the verdict is not rounding; 2 for a wrong call.
    """
    from logwatch.report.view.verification import verification_view
    from logwatch.verification.runner import run, save_failing_inputs
    from logwatch.verification.target import load

    chosen, output = files.plain_target(form, output, [target.rpartition(":")[0]], "verify")
    named = {"reference": reference, "make_inputs": make_inputs, "epilogue": epilogue}
    options: dict[str, Any] = {"rtol": rtol, "atol": atol, "seeds": seeds, "precision": precision}
    try:
        with console.stdout_to_stderr():
            request = load(target, named, **options, skip=skip)
            with stages() as update:
                result = run(request, update)
            unsaved = save_failing_inputs(result, Path(save)) if save else None
    except LogwatchError as error:
        console.fail(str(error))
    files.deliver_result(result, verification_view(result), chosen, output)
    if unsaved:
        console.fail(unsaved)
    if not result.is_cleared:
        raise typer.Exit(console.EXIT_FOUND)
