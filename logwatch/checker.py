"""``logwatch.check_step``: is a compiled JAX step wrong, and if so by which line?"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from logwatch.model.errors import LogwatchError
from logwatch.model.step import StepCheck
from logwatch.report.progress import activity
from logwatch.report.text import lay_out_text
from logwatch.report.view.step import step_view


@dataclass(frozen=True, kw_only=True)
class StepChecker:
    """``check_step`` with options, which cannot go among the step's own arguments."""

    #: Whether to search for the place of a fault.
    locate: bool = True
    #: Whether to try cures for it.
    cure: bool = True
    #: At most how many parts of the step the search for the place may compile.
    budget: int = 200
    #: Called with a short line of text as each stage begins.
    progress: Callable[[str], None] | None = None

    def check(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> StepCheck:
        """Check ``step(*args, **kwargs)``. See ``check_step``."""
        _require_jax()
        from logwatch.step.diagnose import diagnose
        from logwatch.step.program import trace
        from logwatch.step.settings import quiet_checks
        from logwatch.step.verdict import judge

        with quiet_checks():
            program = trace(step, args, kwargs)
            judgement = judge(program, self.progress)
            if judgement.result.affected == "yes":
                options = {"locate": self.locate, "cure": self.cure}
                diagnose(program, judgement, self.budget, self.progress, **options)
        judgement.result._text = lay_out_text(step_view(judgement.result)).rstrip()
        return judgement.result


def check_step(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> StepCheck:
    """Check that compiling a JAX function changes its outputs by no more than rounding does.

    All arguments go to the step, which runs on their devices with its own shardings and options.
    They are left as they were, donated ones too. Raises ``LogwatchError`` if jax is missing, or
    if the step cannot be traced, fails, or does not fit in memory.
    """
    with activity() as progress:
        return StepChecker(progress=progress).check(step, *args, **kwargs)


def _require_jax() -> None:
    try:
        jax = importlib.import_module("jax")
    except ImportError as error:
        raise LogwatchError(
            "checking a step needs jax: install logwatch in the job's own Python environment"
        ) from error
    if jax.__version_info__ < (0, 5):
        raise LogwatchError(
            f"checking a step needs jax 0.5 or later, and this is {jax.__version__}"
        )
