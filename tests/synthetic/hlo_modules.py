"""Random HLO programs, and XLA's CPU back end to run them on the autotuner's inputs."""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

from logwatch.xla.inputs import RING_SIZE, ring

TYPES = {
    "f32": np.float32,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "s32": np.int32,
    "pred": np.bool_,
}
_UNARY = ("abs", "negate", "tanh", "logistic", "sine", "cosine", "erf", "copy")
_OF_POSITIVES = ("sqrt", "rsqrt", "log", "log-plus-one", "cbrt")
_BINARY = ("add", "subtract", "multiply", "maximum", "minimum")


class Array(NamedTuple):
    name: str
    dtype: str
    dims: tuple
    #: The dimensions from the slowest to the fastest.
    order: tuple

    @property
    def shape(self):
        return f"{self.dtype}[{listed(self.dims)}]{{{listed(self.order[::-1])}}}"


def listed(values):
    return ",".join(map(str, values))


def filled(arrays):
    """Return the autotuner's inputs for some operands, as logical float64 arrays."""
    found, offset = [], 0
    for array in arrays:
        size = math.prod(array.dims)
        flat = ring(array.dtype)[(offset + np.arange(size)) % RING_SIZE]
        physical = flat.reshape([array.dims[axis] for axis in array.order])
        found.append(physical.transpose(np.argsort(array.order)))
        offset += size
    return found


def run_on_cpu(text, arrays):
    """Compile a module's text as it is, and return its logical result."""
    import jax
    from jax.extend import backend, mlir
    from jaxlib import _hlo, xla_client

    client = backend.get_backend("cpu")
    module = mlir.hlo_to_stablehlo(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())
    devices = xla_client.DeviceList(tuple(client.local_devices()[:1]))
    executable = client.compile_and_load(module, devices)
    pairs = zip(filled(arrays), arrays, strict=True)
    inputs = [jax.device_put(values.astype(TYPES[array.dtype])) for values, array in pairs]
    return np.asarray(executable.execute(inputs)[0]).astype(np.float64)


class RandomProgram:
    """A chain of random instructions with random layouts.

    It is written twice: as a GPU fusion, and for the CPU with no layouts, no bitcasts and calls in
    place of fusions, since only that converts.
    """

    STEPS = (
        "unary", "binary", "select", "convert", "broadcast", "reshape", "bitcast", "transpose",
        "slice", "dynamic_slice", "update", "pad", "concatenate", "reverse", "reduce", "dot",
        "convolution", "nested", "iota",
    )  # fmt: skip

    def __init__(self, seed, steps=6):
        self.rng = random.Random(seed)
        self.parameters, self.gpu, self.cpu, self.callees = [], [], [], []
        self.root = self.parameter([self.rng.randint(2, 5) for _ in range(self.rng.randint(2, 3))])
        # Every step leads some program, so none can go untested.
        names = [self.STEPS[seed % len(self.STEPS)], *self.rng.choices(self.STEPS, k=steps - 1)]
        self.rng.shuffle(names)
        for name in names:
            self.root = getattr(self, f"_{name}")(self.root)
            while math.prod(self.root.dims) > 600 or len(self.root.dims) > 4:
                self.root = self._reduce(self.root)

    def fusion_text(self):
        *body, root = self.gpu
        arguments = [f"%a{n} = {p.shape} parameter({n})" for n, p in enumerate(self.parameters)]
        names = ", ".join(f"%a{n}" for n in range(len(arguments)))
        call = f"ROOT %fusion.1 = {self.root.shape} fusion({names}), kind=kLoop, calls=%body"
        return self._module(_block("%body", [*body, f"ROOT {root}"]), [*arguments, call])

    def cpu_text(self):
        *body, root = self.cpu
        return self._module("", [*body, f"ROOT {root}"])

    def _module(self, body, entry):
        return "\n".join(["HloModule synthetic", *self.callees, body, _block("ENTRY %main", entry)])

    def add(self, dims, text, dtype="f32", cpu=None, order=None):
        order = order or tuple(self.rng.sample(range(len(dims)), len(dims)))
        array = Array(f"%v{len(self.cpu)}", dtype, tuple(dims), order)
        self.gpu.append(f"{array.name} = {array.shape} {text}")
        self.cpu.append(f"{array.name} = {dtype}[{listed(dims)}] {cpu or text}")
        return array

    def parameter(self, dims, dtype="f32"):
        self.parameters.append(self.add(dims, f"parameter({len(self.parameters)})", dtype))
        return self.parameters[-1]

    def _constant(self, value, dims=(), dtype="f32"):
        scalar = self.add((), f"constant({value})", dtype)
        return self.add(dims, f"broadcast({scalar.name}), dimensions={{}}") if dims else scalar

    def _unary(self, x):
        opcode = self.rng.choice([*_UNARY, *_OF_POSITIVES, "exponential"])
        if opcode not in _UNARY:
            bounded = self.add(x.dims, f"logistic({x.name})")
            x = self.add(x.dims, f"add({bounded.name}, {self._constant(0.5, x.dims).name})")
        return self.add(x.dims, f"{opcode}({x.name})")

    def _binary(self, x):
        opcode, y = self.rng.choice([*_BINARY, "divide", "power"]), self.parameter(x.dims)
        if opcode not in _BINARY:
            y = self.add(x.dims, f"exponential({y.name})")
            x = self.add(x.dims, f"abs({x.name})")
        return self.add(x.dims, f"{opcode}({x.name}, {y.name})")

    def _select(self, x):
        y, z = self.parameter(x.dims), self.parameter(x.dims)
        direction = self.rng.choice(["LT", "GE", "GT", "LE"])
        chosen = self.add(x.dims, f"compare({y.name}, {z.name}), direction={direction}", "pred")
        opcode, flags = self.rng.choice(["and", "or", "xor"]), self.parameter(x.dims, "pred")
        chosen = self.add(x.dims, f"{opcode}({chosen.name}, {flags.name})", "pred")
        low, high = self._constant(0.25, x.dims), self._constant(0.75, x.dims)
        clamped = self.add(x.dims, f"clamp({low.name}, {y.name}, {high.name})")
        return self.add(x.dims, f"select({chosen.name}, {x.name}, {clamped.name})")

    def _convert(self, x):
        y = self.parameter(x.dims, self.rng.choice(["bf16", "f16", "f8e4m3fn", "f8e5m2", "s8"]))
        scaled = self.add(
            x.dims, f"multiply({self.parameter(x.dims).name}, {self._constant(-9, x.dims).name})"
        )
        whole = self.add(x.dims, f"convert({scaled.name})", "s32")
        wide = [self.add(x.dims, f"convert({one.name})").name for one in (y, whole)]
        both = self.add(x.dims, f"add({', '.join(wide)})")
        return self.add(x.dims, f"add({x.name}, {both.name})")

    def _iota(self, x):
        axis = self.rng.randrange(len(x.dims))
        ramp = self.add(x.dims, f"iota(), iota_dimension={axis}")
        table = self.add((x.dims[axis],), f"constant({{{listed(range(3, 3 + x.dims[axis]))}}})")
        spread = self.add(x.dims, f"broadcast({table.name}), dimensions={{{axis}}}")
        step = self.add(x.dims, f"divide({ramp.name}, {spread.name})")
        return self.add(x.dims, f"add({x.name}, {step.name})")

    def _broadcast(self, x):
        at = self.rng.randint(0, len(x.dims))
        kept = [axis + (axis >= at) for axis in range(len(x.dims))]
        dims = [*x.dims[:at], 2, *x.dims[at:]]
        return self.add(dims, f"broadcast({x.name}), dimensions={{{listed(kept)}}}")

    def _factors(self, x):
        dims, size = [], math.prod(x.dims)
        for _ in range(self.rng.randint(0, 2)):
            dims.append(self.rng.choice([d for d in range(1, size + 1) if size % d == 0]))
            size //= dims[-1]
        return [*dims, size]

    def _reshape(self, x):
        return self.add(self._factors(x), f"reshape({x.name})")

    def _bitcast(self, x):
        physical = self._factors(x)
        order = tuple(self.rng.sample(range(len(physical)), len(physical)))
        back = np.argsort(order).tolist()
        stored = listed(x.dims[axis] for axis in x.order)
        one, two = f"%v{len(self.cpu)}", f"%v{len(self.cpu) + 1}"
        self.cpu += [
            f"{one} = f32[{stored}] transpose({x.name}), dimensions={{{listed(x.order)}}}",
            f"{two} = f32[{listed(physical)}] reshape({one})",
        ]
        cpu = f"transpose({two}), dimensions={{{listed(back)}}}"
        return self.add([physical[n] for n in back], f"bitcast({x.name})", cpu=cpu, order=order)

    def _transpose(self, x):
        axes = self.rng.sample(range(len(x.dims)), len(x.dims))
        text = f"transpose({x.name}), dimensions={{{listed(axes)}}}"
        return self.add([x.dims[axis] for axis in axes], text)

    def _reverse(self, x):
        axis = self.rng.randrange(len(x.dims))
        return self.add(x.dims, f"reverse({x.name}), dimensions={{{axis}}}")

    def _slice(self, x):
        cuts = [range(self.rng.randint(0, d // 2), d, self.rng.randint(1, 2)) for d in x.dims]
        text = ", ".join(f"[{cut.start}:{cut.stop}:{cut.step}]" for cut in cuts)
        return self.add([len(cut) for cut in cuts], f"slice({x.name}), slice={{{text}}}")

    def _starts(self, x):
        makers = (lambda: self.parameter((), "s32"), lambda: self._constant(9, dtype="s32"))
        return ", ".join(self.rng.choice(makers)().name for _ in x.dims)

    def _dynamic_slice(self, x):
        dims = [max(1, size - self.rng.randint(0, 2)) for size in x.dims]
        sizes = f"dynamic_slice_sizes={{{listed(dims)}}}"
        return self.add(dims, f"dynamic-slice({x.name}, {self._starts(x)}), {sizes}")

    def _update(self, x):
        part = self.parameter([max(1, size - 1) for size in x.dims])
        return self.add(x.dims, f"dynamic-update-slice({x.name}, {part.name}, {self._starts(x)})")

    def _pad(self, x):
        edges = [(self.rng.randint(-(d > 1), 2), *self.rng.choices([0, 1], k=2)) for d in x.dims]
        dims = [a + b + d + c * (d - 1) for d, (a, b, c) in zip(x.dims, edges, strict=True)]
        padding = "x".join("_".join(map(str, edge)) for edge in edges)
        return self.add(dims, f"pad({x.name}, {self._constant(0.125).name}), padding={padding}")

    def _concatenate(self, x):
        axis = self.rng.randrange(len(x.dims))
        y = self.parameter([2 if n == axis else size for n, size in enumerate(x.dims)])
        dims = [2 * size + 2 if n == axis else size for n, size in enumerate(x.dims)]
        return self.add(dims, f"concatenate({x.name}, {y.name}, {x.name}), dimensions={{{axis}}}")

    def _reduce(self, x):
        x = self._broadcast(x) if len(x.dims) < 2 else x
        axes = self.rng.sample(range(len(x.dims)), self.rng.randint(1, len(x.dims) - 1))
        opcode, start = self.rng.choice([("add", 0), ("maximum", "-inf"), ("minimum", "inf")])
        name = self._callee("f32[]", f"{opcode}(%p, %q)")
        text = f"reduce({x.name}, {self._constant(start).name}), dimensions={{{listed(axes)}}}"
        dims = [size for axis, size in enumerate(x.dims) if axis not in axes]
        return self.add(dims, f"{text}, to_apply={name}")

    def _callee(self, shape, root):
        name = f"%callee{len(self.callees)}"
        lines = [f"%p = {shape} parameter(0)", f"%q = {shape} parameter(1)"]
        self.callees.append(_block(name, [*lines, f"ROOT %r = {shape} {root}"]))
        return name

    def _nested(self, x):
        name = self._callee(f"f32[{listed(x.dims)}]", "subtract(%q, %p)")
        pair = f"{x.name}, {self.parameter(x.dims).name}"
        gpu = f"fusion({pair}), kind=kCustom, calls={name}"
        return self.add(x.dims, gpu, cpu=f"call({pair}), to_apply={name}")

    def _dot(self, x):
        axes = self.rng.sample(range(len(x.dims)), len(x.dims))
        summed = axes[: self.rng.randint(1, min(2, len(axes)))]
        batch = axes[len(summed) :][: self.rng.randint(0, 1)]
        others = [*batch, *summed, None]
        self.rng.shuffle(others)
        y = self.parameter([3 if axis is None else x.dims[axis] for axis in others])
        ours = (x, batch, summed, [d for a, d in enumerate(x.dims) if a not in batch + summed])
        theirs = (y, map(others.index, batch), map(others.index, summed), [3])
        sides = dict(zip(("lhs", "rhs"), self.rng.sample([ours, theirs], 2), strict=True))
        text = f"dot({sides['lhs'][0].name}, {sides['rhs'][0].name})"
        for hand, (_, kept, contracted, _) in sides.items():
            text += f", {hand}_batch_dims={{{listed(kept)}}}"
            text += f", {hand}_contracting_dims={{{listed(contracted)}}}"
        return self.add([*(x.dims[a] for a in batch), *sides["lhs"][3], *sides["rhs"][3]], text)

    def _convolution(self, x):
        rng = self.rng
        while len(x.dims) < 3:
            x = self._broadcast(x)
        spatial = "01"[: len(x.dims) - 2]
        labels = ["".join(rng.sample(ends + spatial, len(x.dims))) for ends in ("bf", "oi", "bf")]
        size = dict(zip(labels[0], x.dims, strict=True))
        grouped = rng.choice(["feature", "batch", "neither"])
        features = size["f"] if grouped == "feature" else 1
        batches = size["b"] if grouped == "batch" else 1
        weights = {"i": size["f"] // features, "o": 2 * features * batches}
        out = {"b": size["b"] // batches, "f": weights["o"]}
        windows = []
        for axis in spatial:
            taps, stride, spread, gaps = (rng.randint(1, 2) for _ in range(4))
            low, high = rng.randint(0, 2), 2
            reach = (size[axis] - 1) * spread + low + high - (taps - 1) * gaps
            weights[axis], out[axis] = taps, reach // stride + 1
            windows.append((taps, stride, f"{low}_{high}", spread, gaps, rng.randint(0, 1)))
        names = ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal")
        columns = zip(names, zip(*windows, strict=True), strict=True)
        window = " ".join(f"{name}={'x'.join(map(str, column))}" for name, column in columns)
        w = self.parameter([weights[label] for label in labels[1]])
        text = (
            f"convolution({x.name}, {w.name}), window={{{window}}}, dim_labels={labels[0]}_"
            f"{labels[1]}->{labels[2]}, feature_group_count={features}, batch_group_count={batches}"
        )
        return self.add([out[label] for label in labels[2]], text)


def _block(header, lines):
    return "\n  ".join([f"{header} {{", *lines]) + "\n}\n"
