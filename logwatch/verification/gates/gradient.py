"""CMP-02: compare the gradient from the candidate's own library with finite differences."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from logwatch.checks.errors import rms
from logwatch.checks.probes import Probe
from logwatch.numerics.arrays import Floats
from logwatch.numerics.formats import BF16, F32, F64
from logwatch.numerics.grids import roundoff
from logwatch.verification import arrays
from logwatch.verification.arrays import Library, Tensor
from logwatch.verification.calls import Callee, UserCodeError, guarded
from logwatch.verification.cause import Cause
from logwatch.verification.gates.outcome import (
    NO_FLOATS,
    GateOutcome,
    failed,
    not_applicable,
    passed,
)
from logwatch.verification.pair import KernelPair
from logwatch.verification.values import KernelInputs, KernelOutput, output_leaves

_AUTODIFF_LIBRARIES = ("torch", "jax", "mlx")
#: The step of a finite difference, and the tolerance of a slope. They are those of PyTorch's
#: ``gradcheck``, for an oracle in float64.
_STEP, _RTOL = 1e-6, 1e-3
#: The same for an oracle in float32. The step is near the cube root of its unit roundoff, which
#: balances rounding against curvature.
_COARSE_STEP, _COARSE_RTOL = 2.0**-7, 0.03
#: A backward pass is allowed this many roundings (empirical).
_ROUNDINGS = 16
#: Each input's gradient may also be off by this fraction of what the largest gradient may.
_SHARED_ERROR = 1 / 64
#: Each input is checked along this many random directions.
_DIRECTIONS = 3
_WITHIN_BF16 = Cause("undetermined", "A step in a narrow type could do that, and so could a fault.")


def gradient(pair: KernelPair) -> GateOutcome:
    """Check the gradient of a random weighted sum of the outputs, in the widest usable type."""
    if not pair.domain.inexact or not any(one.is_float for one in pair.expected.tensors):
        return not_applicable(NO_FLOATS if not pair.domain.inexact else "No output holds floats.")
    library = _library(pair.output)
    if library is None:
        return not_applicable("The candidate returns no PyTorch, JAX or MLX array to derive.")
    random = np.random.default_rng(5)
    weights = [
        one.with_values(random.standard_normal(one.values.shape)) if one.is_float else None
        for one in pair.expected.tensors
    ]
    # Values of a narrow type are often equal, and a maximum has no unique gradient at a tie.
    dither = Probe(lambda values: values * random.uniform(0.999, 1, values.shape))
    dithered = pair.first.cast(F64.name).probed(dither.on(pair.domain.inexact))
    label, errors = f"{pair.first.label}, dithered", []
    for inputs in (dithered.cast(F64.name, label), dithered.cast(F32.name, label), pair.first):
        try:
            ours = _gradients(pair, pair.candidate, library, inputs, weights)
        except UserCodeError as error:
            errors.append(error)
        else:
            # MLX treats a value that went through NumPy as a constant, and does not raise.
            if library == "mlx" and not any(one.any() for one in ours):
                return not_applicable("MLX finds no gradient in the candidate.")
            return _compare(pair, inputs, ours, weights)
    return not_applicable(f"{library} cannot derive the candidate: {errors[-1]}.")


def _library(output: KernelOutput | None) -> Library | None:
    owners = [tensor.library for tensor in output.tensors] if output else []
    return next((one for one in owners if one in _AUTODIFF_LIBRARIES), None)


def _compare(
    pair: KernelPair, inputs: KernelInputs, ours: list[Floats], weights: list[Tensor | None]
) -> GateOutcome:
    """Pass if each slope agrees with finite differences, or with the reference's gradient.

    The second is needed for a reference that stops a gradient on purpose.
    """
    theirs = None
    if library := _library(pair.expected):
        try:
            theirs = _gradients(pair, pair.reference, library, inputs, weights)
        except UserCodeError:
            theirs = None
    theirs = theirs if theirs and any(one.any() for one in theirs) else None
    rtol = _RTOL if pair.oracle_is_float64 else _COARSE_RTOL
    rtol = max(rtol, _ROUNDINGS * roundoff(pair.usual_precision))
    # If the output does not depend on an input, its gradient is all rounding. So each tolerance
    # takes in a part of the largest gradient.
    sizes = [rms(inputs.tensors[number].values) or 1.0 for number in pair.domain.inexact]
    norms = [rms(one) * one.size**0.5 * size for one, size in zip(ours, sizes, strict=True)]
    confirmed_by, random = set(), np.random.default_rng(6)
    for place, number in enumerate(pair.domain.inexact):
        for _ in range(_DIRECTIONS):
            direction = random.standard_normal(ours[place].shape) * sizes[place]
            slopes = {
                "finite differences": _finite_difference(pair, inputs, number, direction, weights)
            }
            if theirs:
                slopes["the reference's gradient"] = float((theirs[place] * direction).sum())
            known = {by: s for by, s in slopes.items() if s is not None and np.isfinite(s)}
            slope = float((ours[place] * direction).sum())
            allowed = rtol * (norms[place] + max(norms) * _SHARED_ERROR)
            agreeing = {by for by, other in known.items() if abs(slope - other) <= allowed}
            confirmed_by |= agreeing
            if known and not agreeing:
                by, other = next(iter(known.items()))
                reason = f"Along one direction in input {inputs.names[number]}, its gradient"
                reason += f" gives {slope:.6g}, against {other:.6g} by {by}."
                is_slight = abs(slope - other) <= _ROUNDINGS * roundoff(BF16) * norms[place]
                return failed(reason, inputs, _WITHIN_BF16 if is_slight else None)
    if not confirmed_by:
        return not_applicable("The reference has neither a gradient nor values precise enough.")
    return passed(f"Its gradient agrees with {min(confirmed_by)}.")


def _finite_difference(
    pair: KernelPair,
    inputs: KernelInputs,
    number: int,
    direction: Floats,
    weights: list[Tensor | None],
) -> float | None:
    """Return a central difference, unless two step sizes disagree, as they do at a kink."""
    size, rtol = (_STEP, _RTOL) if pair.oracle_is_float64 else (_COARSE_STEP, _COARSE_RTOL)
    if not pair.oracle_is_float64 and not pair.widens_to_float32:
        return None
    wide, slopes = pair.widened(inputs), []
    flat = np.concatenate(
        [
            weight.values.ravel() if weight else np.zeros(one.values.size)
            for weight, one in zip(weights, pair.expected.tensors, strict=True)
        ]
    )
    for step in (size, size / 8):
        moved = (wide.tensors[number].values + s * direction for s in (step, -step))
        up, down = (pair.true_values(wide.with_values(number, one), pair.expected) for one in moved)
        if up is None or down is None:
            return None
        slopes.append(float(flat @ (up - down)) / (2 * step))
    return slopes[1] if abs(slopes[0] - slopes[1]) <= rtol / 10 * abs(slopes[0]) else None


def _gradients(
    pair: KernelPair,
    callee: Callee,
    library: Library,
    inputs: KernelInputs,
    weights: list[Tensor | None],
) -> list[Floats]:
    """Return the gradient of the weighted sum of the outputs, for each float input."""
    which, module = pair.domain.inexact, arrays.loaded(library)
    is_wide = inputs is not pair.first and inputs.tensors[which[0]].dtype == F64.name
    with arrays.float64_allowed() if is_wide else nullcontext(), guarded():
        built = [arrays.build(tensor, library) for tensor in inputs.tensors]

        def loss(*variables: Any) -> Any:
            chosen = dict(zip(which, variables, strict=True))
            arguments = inputs.filled([chosen.get(n, one) for n, one in enumerate(built)])
            outputs = zip(output_leaves(callee.apply(arguments)), weights, strict=True)
            return sum((one * _on_device_of(one, w, library)).sum() for one, w in outputs if w)

        variables = [built[number] for number in which]
        if library == "torch":
            with module.enable_grad():
                variables = [one.detach().requires_grad_() for one in variables]
                total = loss(*(one.clone() for one in variables))
                found = module.autograd.grad(total, variables, materialize_grads=True)
        else:
            found = module.grad(loss, argnums=tuple(range(len(which))))(*variables)
        return [arrays.read(one).values for one in output_leaves(found)]


def _on_device_of(output: Any, weight: Tensor, library: Library) -> Any:
    """Return a weight as an array of the library, on the device of its output."""
    device = output.device if library == "torch" else None
    return arrays.build(Tensor(weight.values, F32.name, library, device))
