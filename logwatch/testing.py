"""``logwatch.verify``, and the assertions for test suites."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from logwatch.checker import check_step
from logwatch.model.step import StepCheck
from logwatch.model.verification import SEEDS, Verification
from logwatch.report.progress import stages
from logwatch.report.text import lay_out_text
from logwatch.report.view.verification import verification_view
from logwatch.verification.request import VerifyRequest, gate_ids
from logwatch.verification.runner import run


def verify(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    make_inputs: Callable[..., Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seeds: int = SEEDS,
    epilogue: Callable[..., Any] | None = None,
    product: Callable[..., Any] | None = None,
    truth: Callable[..., Any] | None = None,
    precision: str | None = None,
    compiled: Any = None,
    skip: Iterable[str] = (),
    name: str | None = None,
    progress: bool = True,
) -> Verification:
    """Put a kernel through twelve gates and a seed search, and say whether it rounds or is wrong.

    Args:
        candidate: The kernel. It takes and returns arrays of NumPy, JAX, PyTorch, MLX or TVM.
        reference: What it should compute.
        make_inputs: Returns the arguments: an array, a tuple or a dict. It may take a ``seed`` or
            an ``rng``. Sizes (``n=64``, ``shape=(8, 64)``) and a ``dtype`` among its parameters
            claim that the kernel works for others too, and the gates then test that.
        rtol: The test's own tolerance, for the seed search. The gates have their own bounds.
        atol: Likewise.
        seeds: How many seeds to try, from 0.
        epilogue: What follows the matmul, as a function of its result and, if it takes them, of
            the inputs. It lets faults such as an epilogue applied twice be named.
        product: What the epilogue is applied to, if that is no matmul of the inputs.
        truth: Gives the true values from float64 inputs. The default is the reference.
        precision: A narrower format that the kernel is meant to compute in: "tf32", "f16", "bf16".
        compiled: The compiled GPU kernel, if the candidate does not lead to it, for RES-02.
        skip: The ids of gates to leave out.
        name: What the report calls the kernel.
        progress: Whether to draw a bar, where standard error is a terminal.

    Returns:
        The result, which is true if no gate failed, and prints as a report.

    Raises:
        LogwatchError: an argument is wrong, or the reference or ``make_inputs`` raises.
    """
    request = VerifyRequest(
        candidate,
        reference,
        make_inputs,
        rtol=rtol,
        atol=atol,
        seeds=seeds,
        epilogue=epilogue,
        product=product,
        truth=truth,
        precision=precision,
        compiled=compiled,
        skip=gate_ids(skip),
        name=name,
    )
    with stages() if progress else nullcontext() as update:
        result = run(request, update)
    result._text = lay_out_text(verification_view(result)).rstrip()
    return result


def assert_verified(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    make_inputs: Callable[..., Any],
    **options: Any,
) -> Verification:
    """Like ``verify``, but raise ``AssertionError`` with the report if more than rounding shows.

    If ``rtol`` or ``atol`` is given, every seed must meet that tolerance too.
    """
    __tracebackhide__ = True
    result = verify(candidate, reference, make_inputs, **options)
    if not result.is_cleared:
        raise AssertionError(f"{result.name} failed verification.\n{result}")
    if result.search.failing and any(options.get(key) is not None for key in ("rtol", "atol")):
        raise AssertionError(f"{result.name} does not meet the tolerance on every seed.\n{result}")
    return result


def assert_step_unaffected(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> StepCheck:
    """Like ``check_step``, but raise ``AssertionError`` with the report unless the answer is "no".

    "unknown" fails too, or a test would pass on a step that was not checked.
    """
    __tracebackhide__ = True
    result = check_step(step, *args, **kwargs)
    if result.affected != "no":
        failure = "gives wrong results" if result.affected == "yes" else "could not be cleared"
        raise AssertionError(f"{result.name} {failure}.\n{result}")
    return result
