"""What the wide run has to know about jax's primitives, and how it widens one."""

import functools
import math
from typing import Any

import jax
import numpy as np

from logwatch.step import compat, jaxprs
from logwatch.step.arrays import is_float, wide_type, widen


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: These compute nothing, and so are not worth a second opinion.
RELABELS = _names(
    "reshape squeeze broadcast_in_dim copy copy_p device_put sharding_constraint reshard mesh_cast "
    "layout_constraint optimization_barrier name stop_gradient pvary pbroadcast pcast stage"
)
#: These never round, so exact operands give exact results.
EXACT = RELABELS | _names(
    "transpose rev slice dynamic_slice dynamic_update_slice gather scatter concatenate stack "
    "unstack split tile pad select_n neg abs max min clamp reduce_max reduce_min cummax cummin "
    "reduce_window_max reduce_window_min sort top_k real imag conj complex all_gather "
    "all_gather_invariant all_to_all ppermute pmax pmin"
)
#: Sums of products, which accumulate in at least float32.
PRODUCTS = _names("dot_general conv_general_dilated ragged_dot ragged_dot_general")
#: Sums that may accumulate in the type of their result.
SUMS = _names(
    "reduce_sum cumsum reduce_window_sum scatter-add scatter_add scatter-sub "
    "select_and_scatter_add psum psum2 psum_invariant reduce_scatter"
)
#: Other chains of many roundings, for which no simple bound holds.
CHAINS = _names("reduce_prod cumprod cumlogsumexp scatter-mul reduce reduce_window")
#: Their meaning depends on the type, so they run in the step's own types on both sides.
TYPE_BOUND = _names("nextafter random_gamma rng_uniform bitcast_convert_type stochastic_convert")
#: Calls to a library whose results are fixed only up to signs or order, which may differ by type.
FACTORISATIONS = _names("eig eigh svd qr geqrf geqp3 lu schur hessenberg tridiagonal")
#: Code that is not in the jaxpr, or not in a form that can be run one primitive at a time.
OPAQUE = {
    "pallas_call": "a Pallas kernel",
    "ffi_call": "a custom call",
    "pure_callback": "a callback to Python",
    "io_callback": "a callback to Python",
    "buffer_callback": "a callback to Python",
    **dict.fromkeys(FACTORISATIONS, "a call to a linear algebra library"),
}
#: Their results can differ from one call to the next.
UNREPEATABLE = _names("io_callback rng_uniform")
#: These hold a scalar function that combines two elements.
_COMBINERS = ("scatter", "reduce")


def holds_program(eqn: Any) -> bool:
    """Say whether an equation has a sub-program other than a scalar combiner."""
    values = [
        item
        for value in eqn.params.values()
        for item in (value if isinstance(value, tuple) else (value,))
    ]
    is_combiner = eqn.primitive.name.startswith((*_COMBINERS, "select_and_scatter"))
    return not is_combiner and any(_is_jaxpr(value) for value in values)


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, compat.Jaxpr | compat.ClosedJaxpr)


def terms(eqn: Any) -> int:
    """Return at most how many terms are added up for one element of an equation's result."""
    name, params = eqn.primitive.name, eqn.params
    shapes = [atom.aval.shape for atom in eqn.invars]
    if name == "dot_general":
        return math.prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        features = shapes[1][params["dimension_numbers"].rhs_spec[0]]
        return int(math.prod(shapes[1]) // max(features, 1))
    if name == "reduce_sum":
        return math.prod(shapes[0][axis] for axis in params["axes"])
    if "window_dimensions" in params:
        return int(math.prod(params["window_dimensions"]))
    if name.startswith("scatter"):
        return int(math.prod(shapes[1][:-1])) + 1
    if name.startswith(("psum", "reduce_scatter")):
        return jax.device_count()
    if name in PRODUCTS | SUMS | CHAINS:
        return int(max(shapes[0], default=1))
    return 1


def wide_params(eqn: Any) -> dict[str, Any]:
    """Return an equation's parameters with every floating-point type widened."""
    params = dict(eqn.params)
    for key, value in params.items():
        if key == "precision" and value is not None:
            params[key] = None  # no back end has a faster and coarser way to multiply in float64
        elif _is_float_type(value):
            params[key] = wide_type(value)
        elif _is_jaxpr(value):
            params[key] = _wide_combiner(value)
    return params


def _is_float_type(value: Any) -> bool:
    is_type = isinstance(value, np.dtype) or (isinstance(value, type) and hasattr(value, "dtype"))
    return is_type and is_float(np.empty(0, value))


@functools.lru_cache(maxsize=256)
def _wide_combiner(combiner: Any) -> Any:
    jaxpr = jaxprs.opened(combiner)

    def wide(body: Any, *operands: Any) -> list[Any]:
        values = dict(zip(body.invars, operands, strict=True))

        def read(atom: Any) -> Any:
            is_literal = isinstance(atom, compat.Literal)
            return widen(np.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

        for eqn in body.eqns:
            taken = [read(atom) for atom in eqn.invars]
            if inner := jaxprs.bodies(eqn):
                results = wide(inner[0], *taken)
            else:
                results = compat.bind(eqn, taken, wide_params(eqn))
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(atom) for atom in body.outvars]

    examples = [widen(np.zeros(var.aval.shape, var.aval.dtype)) for var in jaxpr.invars]
    with compat.float64_enabled():
        closed = jax.make_jaxpr(functools.partial(wide, jaxpr))(*examples)
    return closed.jaxpr if jaxpr is combiner else closed


def makes_custom_call(eqn: Any) -> bool:
    """Say whether a library's primitive calls foreign code, which may not survive other types."""
    struct: Any = jax.ShapeDtypeStruct
    shapes = [struct(atom.aval.shape, atom.aval.dtype) for atom in eqn.invars]
    try:
        lowered = jax.jit(lambda *operands: compat.bind(eqn, operands)).lower(*shapes)
    except Exception:  # it needs a mesh around it, for example
        return compat.is_compiled_alone(eqn.primitive)
    return "custom_call" in lowered.as_text()
