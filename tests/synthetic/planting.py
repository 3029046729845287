"""Synthetic kernels with planted faults, each with the log and the HLO that XLA would give.

The values come from whole-array NumPy, and share no code with logwatch's evaluator.
"""

import json
from typing import NamedTuple

import numpy as np

from tests.support import FUSION, GEMM, Thread
from tests.synthetic.hlo_modules import TYPES, Array, filled, listed

DTYPES = ("f32", "tf32", "bf16", "f16", "fp8", "int8")
FORMS = ("plain", "batch", "bias", "bias_relu", "scale", "tanh", "slice", "cublas", "conv")
#: The forms that a fault needs. The last three faults are none that logwatch simulates.
FAULTS = {
    "unwritten_zero": FORMS,
    "unwritten_nan": FORMS,
    "k_tail_dropped": FORMS,
    "split_k_part_dropped": FORMS,
    "operand_transposed": FORMS[:-1],
    "rows_misplaced": FORMS,
    "slice_offset_ignored": ("slice",),
    "bias_missing": ("bias", "bias_relu", "cublas", "conv"),
    "bias_twice": ("bias", "cublas", "conv"),
    "scale_missing": ("scale",),
    "narrow_accumulator": FORMS[:-1],
    "odd_accumulator": FORMS[:-1],
    "stale_output": FORMS,
    "scrambled_terms": FORMS,
}
_STORED = {"tf32": "f32", "fp8": "f8e4m3fn", "int8": "s8"}
_RESULT = {"tf32": "f32", "fp8": "bf16", "int8": "s32"}
_SIZES = (6, 10, 12, 20, 28, 40, 56, 72, 80, 100, 112, 144)


class Planted(NamedTuple):
    dtype: str
    fault: str
    kind: str
    side: str
    #: The name of the operation that failed.
    name: str
    log: list
    #: A module with that operation and its decoys, and one with that operation alone.
    hlo: str
    alone: str


class Kernel:
    """A matmul or a convolution, as HLO and as numbers."""

    def __init__(self, form, dtype, sizes, orders):
        self.form, self.dtype = form, dtype
        stored, self.result_type = _STORED.get(dtype, dtype), _RESULT.get(dtype, dtype)
        m, k, n = sizes
        lead = (3,) if form == "batch" else ()
        shapes = [(*lead, 2 * m if form == "slice" else m, k), (*lead, k, n)]
        dims = (*lead, m, n)
        if form == "conv":
            shapes, dims = [(2, m + 2, -(-k // 3)), (3, -(-k // 3), n)], (2, m, n)
        self.operands = [
            Array(f"%p{number}", stored, shape, (*range(len(shape) - 2), *_last_two(shape, flip)))
            for number, (shape, flip) in enumerate(zip(shapes, orders, strict=True))
        ]
        if form in ("bias", "bias_relu", "scale", "cublas", "conv"):
            self.operands.append(Array("%p2", self.result_type, (n,), (0,)))
        self.result = Array("%dot", self.result_type, dims, tuple(range(len(dims))))

    def factors(self, fault=None):
        """Return [rows, K] and [K, N], with a batch in front where there is one."""
        a, b = filled(self.operands)[:2]
        if fault == "operand_transposed":
            b = np.swapaxes(b.reshape(*b.shape[:-2], *b.shape[:-3:-1]), -1, -2)
        if self.form == "slice":
            a = np.split(a, 2)[fault != "slice_offset_ignored"]
        if self.form == "tanh":
            a = rounded(np.tanh(a), self.operands[0].dtype)
        if self.form == "conv":
            a = np.concatenate([a[:, tap : a.shape[1] - 2 + tap] for tap in range(3)], axis=-1)
            b = b.reshape(-1, b.shape[-1])
        return (to_tf32(a), to_tf32(b)) if self.dtype == "tf32" else (a, b)

    def finish(self, product, fault=None):
        if len(self.operands) > 2 and fault not in ("bias_missing", "scale_missing"):
            if self.form not in ("cublas", "conv"):
                product = rounded(product, self.result_type)
            vector = filled(self.operands)[2] * (2 if fault == "bias_twice" else 1)
            product = product * vector if self.form == "scale" else product + vector
        return rounded(product, self.result_type)

    def text(self, name, arguments):
        """Return the computation that it calls, and its instruction."""
        shape = self.result.shape
        origin = f'metadata={{op_name="jit(f)/{name}" source_file="synthetic.py" source_line=7}}'
        if self.form in ("cublas", "conv"):
            call = f"({shape}, s8[0]{{0}}) custom-call({arguments}), {self._library()}"
            return "", f"%{name} = {call}, {origin}"
        lines = [f"{p.name} = {p.shape} parameter({n})" for n, p in enumerate(self.operands)]
        *body, root = lines + self._body()
        computation = "\n  ".join([f"%{name}_computation {{", *body, f"ROOT {root}"]) + "\n}\n"
        call = f"fusion({arguments}), kind=kCustom, calls=%{name}_computation"
        return computation, f"%{name} = {shape} {call}, {origin}"

    def _library(self):
        if self.form == "conv":
            return (
                "window={size=3}, dim_labels=b0f_0io->b0f, "
                'custom_call_target="__cudnn$convBiasActivationForward", '
                'backend_config={"conv_result_scale":1,"activation_mode":"kRelu"}'
            )
        numbers = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
        config = {"alpha_real": 1, "dot_dimension_numbers": numbers, "epilogue": "BIAS"}
        text = json.dumps({"gemm_backend_config": config})
        return f'custom_call_target="__cublas$lt$matmul", backend_config={text}'

    def _body(self):
        a, shape, lines = self.operands[0], self.result.shape, []
        if self.form == "tanh":
            lines.append(f"%a = {a.shape} tanh(%p0)")
        if self.form == "slice":
            rows, k = a.dims
            half = a._replace(dims=(rows // 2, k))
            lines.append(f"%a = {half.shape} slice(%p0), slice={{[{rows // 2}:{rows}], [0:{k}]}}")
        batch = range(len(a.dims) - 2)
        lines.append(
            f"%dot = {shape} dot({'%a' if lines else '%p0'}, %p1), "
            f"lhs_batch_dims={{{listed(batch)}}}, lhs_contracting_dims={{{len(batch) + 1}}}, "
            f"rhs_batch_dims={{{listed(batch)}}}, rhs_contracting_dims={{{len(batch)}}}"
        )
        if len(self.operands) > 2:
            lines.append(f"%wide = {shape} broadcast(%p2), dimensions={{1}}")
            lines.append(
                f"%y = {shape} {'multiply' if self.form == 'scale' else 'add'}(%dot, %wide)"
            )
        if self.form == "bias_relu":
            lines.append(f"%zero = {self.result_type}[] constant(0)")
            lines.append(f"%zeros = {shape} broadcast(%zero), dimensions={{}}")
            lines.append(f"%relu = {shape} maximum(%y, %zeros)")
        return lines


def _last_two(shape, flip):
    return (len(shape) - 1, len(shape) - 2) if flip else (len(shape) - 2, len(shape) - 1)


def rounded(values, dtype):
    return values.astype(np.float32).astype(TYPES[dtype]).astype(np.float64)


def to_tf32(values):
    return ((values.astype(np.float32).view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def narrow_sum(a, b, dtype, step):
    total = 0
    for k in range(0, a.shape[-1], step):
        total = rounded(total + a[..., k : k + step] @ b[..., k : k + step, :], dtype)
    return total


def faulty(kernel, fault, rng):
    a, b = kernel.factors(fault)
    k = a.shape[-1]
    if fault.endswith("accumulator"):
        choices = {"f16": ["f16"], "fp8": ["bf16", "f8e4m3fn"]}.get(kernel.dtype, ["bf16"])
        step = rng.choice([3, 6, 12] if fault == "odd_accumulator" else [1, 2, 8, 16])
        return kernel.finish(narrow_sum(a, b, rng.choice(choices), step))
    kept = np.ones(k)
    if fault == "k_tail_dropped":
        kept[int(k * rng.uniform(0.4, 0.85)) :] = 0
    elif fault == "split_k_part_dropped":
        length = -(-k // 4)
        kept[length * rng.integers(2) :][:length] = 0
    elif fault == "scrambled_terms":
        kept = rng.choice([0.0, 1.0, 3.0], k)
    values = kernel.finish((a * kept) @ b, fault)
    if fault == "rows_misplaced":
        values = np.roll(values, rng.choice([-2, 1, 3, 4]), axis=-2)
    rest = values.reshape(-1)[16 * rng.integers(values.size // 32 + 1) :]
    if fault.startswith("unwritten"):
        rest[:] = 0 if fault == "unwritten_zero" else np.nan
    elif fault == "stale_output":
        rest[:] = rounded(
            rng.uniform(1, 1.3, len(rest)) * 10 ** rng.uniform(0, 3), kernel.result_type
        )
    return values


def module(kernels):
    computations, entry = [], []
    for name, kernel in kernels.items():
        names = [f"%{name}.{number}" for number in range(len(kernel.operands))]
        for argument, operand in zip(names, kernel.operands, strict=True):
            entry.append(f"{argument} = {operand.shape} parameter({len(entry)})")
        computation, line = kernel.text(name, ", ".join(names))
        computations.append(computation)
        entry.append(line)
    return "\n".join(
        ["HloModule synthetic", *computations, "\n  ".join(["ENTRY %main {", *entry]), "}"]
    )


def log_lines(form, candidate, reference):
    """Return what XLA prints, or nothing if its check passes."""
    with np.errstate(all="ignore"):
        passes = abs(candidate - reference) / (np.maximum(abs(candidate), abs(reference)) + 1) < 0.1
    samples = [(i, candidate[i], reference[i]) for i in np.flatnonzero(~passes)[:10]]
    if form == "conv":
        # As new releases print it: without the operands' shapes, so that the dump is needed.
        return samples and Thread().conv(samples, "(f32[], u8[0]{0}) custom-call(%x, %w, %b)")[:-6]
    return samples and Thread().block(samples, GEMM if form == "cublas" else FUSION)


def plant(seed):
    """Return a case, or None if XLA's check would pass it or the type cannot have that fault."""
    rng = np.random.default_rng(seed)
    fault, dtype = list(FAULTS)[seed % len(FAULTS)], str(rng.choice(DTYPES))
    form, is_rounding = str(rng.choice(FAULTS[fault])), fault.endswith("accumulator")
    if dtype == "int8" and (is_rounding or fault == "unwritten_nan" or form in ("tanh", "conv")):
        return None
    lengths = [5, 9, 18, 40, 100, 200, 520, 1100]
    if is_rounding:
        lengths = [9000, 12000] if dtype == "f16" else [900, 1500, 2600, 5000]
    elif dtype in ("f16", "fp8") and not fault.startswith(("bias", "unwritten")):
        lengths = [300, 520, 1100, 2000]
    elif fault.startswith(("bias", "rows", "slice", "operand")):
        lengths = lengths[:5]
    m, n = (int(size) for size in rng.choice(_SIZES[:4] if is_rounding else _SIZES, 2))
    sizes, orders = (m, int(rng.choice(lengths)), n), tuple(rng.random(2) < 0.5)
    kernel = Kernel(form, dtype, sizes, orders)
    a, b = kernel.factors()
    right = kernel.finish(a.astype(np.float32) @ b.astype(np.float32)).ravel()
    wrong = faulty(kernel, fault, rng).ravel()
    side = str(rng.choice(["candidate", "reference"]))
    log = log_lines(form, *((wrong, right) if side == "candidate" else (right, wrong)))
    decoys = {
        "other_layout": Kernel(form, dtype, sizes, (not orders[0], orders[1])),
        "other_rows": Kernel(form, dtype, (m + 8, *sizes[1:]), orders),
        # A side that left out its bias or scale is exactly this one.
        "other_form": Kernel("bias" if form == "plain" else "plain", dtype, sizes, orders),
    }
    kind = "rounding" if is_rounding else "bug"
    hlo, alone = module({**decoys, "culprit": kernel}), module({"culprit": kernel})
    return Planted(dtype, fault, kind, side, "culprit", log, hlo, alone) if log else None
