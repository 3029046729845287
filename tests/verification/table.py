"""Print the table in docs/accuracy.md, or with ``layers`` or ``everyday``, a count after it."""

import sys
from collections import Counter

import numpy as np

import logwatch
from logwatch.verification.calls import Callee
from logwatch.verification.input_maker import InputMaker
from tests.verification import layers, zoo
from tests.verification.support import failed

#: The gates do the catching. More seeds only take longer.
SEEDS = 8


def passes_allclose(kernel):
    inputs = InputMaker(kernel.make_inputs).draw(0)
    sides = (Callee(side, "side", inputs) for side in (kernel.candidate, kernel.reference))
    ours, theirs = (side.first_call(inputs).flat for side in sides)
    return np.allclose(ours, theirs, rtol=kernel.tolerance, atol=kernel.tolerance)


def verified(kernel):
    return logwatch.verify(kernel.candidate, kernel.reference, kernel.make_inputs, seeds=SEEDS)


def check(kernel, page):
    """Gates other than the one that a kernel is there for may depend on the machine's libraries."""
    assert passes_allclose(kernel), kernel.what
    result = verified(kernel)
    assert kernel.gate in failed(result) if kernel.gate else result.passed, result
    (line,) = (line for line in page.splitlines() if line.startswith(f"| {kernel.what} |"))
    assert (kernel.gate or "none") in line.split("|")[3], line


def row(kernel):
    plain = "passes" if passes_allclose(kernel) else "fails"
    result = verified(kernel)
    verdict = result.verdict
    fault = f", `{verdict.fault}`" if verdict.fault and not result.passed else ""
    gates = ", ".join(failed(result)) or "none"
    return f"| {kernel.what} | {plain} | {gates} | {verdict.kind}{fault} |"


def print_table():
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    kernels = [*zoo.numpy_kernels(), *zoo.torch_kernels(), *zoo.jax_kernels(), *zoo.mlx_kernels()]
    for title, is_faulty in (("Faulty kernel", True), ("Correct kernel", False)):
        print(f"| {title} | `allclose` | Gates that fail | Verdict |\n|---|---|---|---|")
        for kernel in kernels:
            if bool(kernel.gate) == is_faulty:
                print(row(kernel), flush=True)
        print()


def layer_cases():
    for make in (layers.in_torch, layers.in_jax, layers.in_mlx):
        for dtype in ("float32", "float16", "bfloat16"):
            for name, *case in make(dtype):
                yield f"{make.__name__}, {dtype}, {name}", *case


def everyday_cases():
    from tests.verification import everyday

    for is_right, cases in ((True, everyday.CORRECT), (False, everyday.FAULTY)):
        for name, functions in cases.items():
            yield name, is_right, *functions


def count(cases, **options):
    counts = Counter()
    for name, is_right, *functions in cases:
        result = logwatch.verify(*functions, **options)
        counts[is_right, result.passed] += 1
        if result.passed != is_right:
            print(f"{name}: {result.verdict.reason}", flush=True)
    for is_right, what in ((True, "correct ones pass"), (False, "faulty ones are caught")):
        total = counts[is_right, True] + counts[is_right, False]
        print(f"{counts[is_right, is_right]} of {total} {what}")


if __name__ == "__main__":
    if sys.argv[1:] == ["layers"]:
        count(layer_cases(), seeds=SEEDS)
    elif sys.argv[1:] == ["everyday"]:
        count(everyday_cases())
    else:
        print_table()
