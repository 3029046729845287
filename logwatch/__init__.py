"""Explain a compiler's mismatch warnings, and verify kernels: rounding or bug, and which side.

The names in ``__all__`` are the public interface. Everything else may change.
"""

# Nothing else is imported here: this runs before `logwatch run` has dropped the job's PYTHONPATH.
from logwatch.version import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from logwatch.checker import StepChecker, check_step
    from logwatch.judge.baseline import compare
    from logwatch.model.errors import FormatError, LogwatchError
    from logwatch.model.report import Report
    from logwatch.model.step import StepCheck
    from logwatch.model.verification import Verification
    from logwatch.pipeline.explain import explain
    from logwatch.testing import assert_step_unaffected, assert_verified, verify

__version__ = VERSION
__all__ = [
    "FormatError",
    "LogwatchError",
    "Report",
    "StepCheck",
    "StepChecker",
    "Verification",
    "__version__",
    "assert_step_unaffected",
    "assert_verified",
    "check_step",
    "compare",
    "explain",
    "verify",
]

#: Imported on first use, so that the command can tune the interpreter before anything is loaded.
_HOMES = {
    "FormatError": "logwatch.model.errors",
    "LogwatchError": "logwatch.model.errors",
    "Report": "logwatch.model.report",
    "StepCheck": "logwatch.model.step",
    "StepChecker": "logwatch.checker",
    "Verification": "logwatch.model.verification",
    "assert_step_unaffected": "logwatch.testing",
    "assert_verified": "logwatch.testing",
    "check_step": "logwatch.checker",
    "compare": "logwatch.judge.baseline",
    "explain": "logwatch.pipeline.explain",
    "verify": "logwatch.testing",
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'logwatch' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
