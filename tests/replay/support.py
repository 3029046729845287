"""Synthetic fusions, and real CPU workers that pose as a GPU, with faults planted in their code."""

from logwatch.replay.options import ReplayOptions
from logwatch.replay.process import WorkerProcess
from logwatch.xla.hlo import operations_in

NAME = "gemm_fusion_dot.3"
TRITON = 'backend_config={"fusion_backend_config":{"kind":"__triton_gemm"}}'
CUBLAS = '%c = f32[] custom-call(), custom_call_target="__cublas$lt$matmul"'


def module(operands, body, name=NAME):
    """Return a module of one fusion, whose parameters are %p0, %p1 and so on."""
    result = body[-1].split()[2]
    lines = [f"%p{n} = {shape} parameter({n})" for n, shape in enumerate(operands)]
    arguments = ", ".join(f"%p{n}" for n in range(len(operands)))
    call = f"ROOT %{name} = {result} fusion({arguments}), kind=kCustom, calls=%body, {TRITON}"
    inner, outer = [*lines, *body[:-1], f"ROOT {body[-1]}"], [*lines, call]
    blocks = ("\n  ".join(["%body {", *inner]), "\n  ".join(["ENTRY %main {", *outer]))
    return "HloModule synthetic\n\n" + "".join(f"{block}\n}}\n\n" for block in blocks)


def dot(shape, left="%p0", right="%p1", more=""):
    return f"%d = {shape} dot({left}, {right}), lhs_contracting_dims={{1}}, " + (
        f"rhs_contracting_dims={{0}}{more}"
    )


def matmul(m=32, k=2048, n=48, dtype="f32", more="", name=NAME):
    operands = [f"{dtype}[{m},{k}]{{1,0}}", f"{dtype}[{k},{n}]{{1,0}}"]
    return module(operands, [dot(f"{dtype}[{m},{n}]{{1,0}}", more=more)], name)


def fusion(text):
    return operations_in(text)[0]


_HELPERS = """
import itertools
import jax
_calls = itertools.count()
def right(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)
def bits(x, kept):
    return lax.reduce_precision(x, 8, kept - 1)
def truncated(x):
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.int32) & -8192, jnp.float32)
def narrow(a, b, step):
    parts = a.reshape(len(a), -1, step).swapaxes(0, 1), b.reshape(-1, step, b.shape[1])
    start = jnp.zeros((len(a), b.shape[1]), jnp.float32)
    return lax.scan(lambda total, p: (bits(total + right(*p), 8), None), start, parts)[0]
def varying():
    shape = jax.ShapeDtypeStruct((), jnp.float32)
    return jax.pure_callback(lambda: np.float32(next(_calls) % 2), shape)
"""
#: What each computes in place of a[m,k] @ b[k,n].
FAULTS = {
    None: "right(a, b)",
    "reordered": "right(a[:, ::2], b[::2]) + right(a[:, 1::2], b[1::2])",
    "tf32": "right(truncated(a), truncated(b))",
    "split_k": "sum(bits(right(a[:, i::4], b[i::4]), 8) for i in range(4))",
    "one_wrong_sign": "jnp.where(a.min() < 0, -1, 1.018) * right(a, b)",
    "last_term_dropped": "right(a[:, :-1], b[:-1])",
    "half_dropped": "right(a[:, : len(b) // 2], b[: len(b) // 2])",
    "first_tile_twice": "right(a, b) + right(a[:, :32], b[:32])",
    "halved": "right(a, b) / 2",
    "nan_tile": "right(a, b).at[16:, 32:].set(jnp.nan)",
    "one_zero": "right(a, b).at[7, 9].set(0)",
    "rows_shifted": "jnp.roll(right(a, b), 4, 0)",
    "signs_lost": "right(abs(a), b)",
    "narrow": "narrow(a, b, 4)",
    "bf16_operands": "right(bits(a, 8), bits(b, 8))",
    "slightly_scaled": "right(a, b) * 1.01",
    "nan_swallowed": "right(jnp.where(a != a, 0, a), jnp.where(b != b, 0, b))",
    "racy": "right(a, b).at[3].add(varying() * 50)",
}


class _CachingWorker(WorkerProcess):
    """Does not compile the same code twice in a row, as the side without a fault often would."""

    _last = None

    def compile(self, source, options):
        if (source, options) != self._last:
            self._result = super().compile(source, options)
            self._last = source, options
        return self._result


class SharedWorkers:
    """Two CPU workers that outlive each replay, so that the tests start them only once."""

    def __init__(self):
        self.workers = {}
        self.reset()

    def reset(self):
        self.faults = {"triton": None, "cublas": None}
        #: What the compiled text of each side is to say.
        self.texts = {"triton": matmul(), "cublas": CUBLAS}
        self.options = []

    def worker(self, side):
        if side not in self.workers or self.workers[side].is_closed:
            self.workers[side] = _CachingWorker(ReplayOptions(device="cpu"))
            self.workers[side].start()
        return self.workers[side]

    def close(self):
        for worker in self.workers.values():
            worker.close()


class FakeGpuWorker:
    """Stands in for a worker. Only the device's name and the compiled text are made up."""

    is_closed = False

    def __init__(self, fake_gpu, options):
        self._gpu, self._platform = fake_gpu, options.device

    def start(self):
        return {"platform": self._platform, "device": "Synthetic GPU", "jax": "0"}

    def compile(self, source, options):
        fake_gpu = self._gpu
        side = "triton" if len(fake_gpu.options) % 2 == 0 else "cublas"
        assert options.get("xla_gpu_enable_triton_gemm", side == "triton") == (side == "triton")
        fake_gpu.options.append(options)
        if fake_gpu.faults[side]:
            source = source.replace("lax.dot_general(", "planted(") + _HELPERS
            source += "def planted(a, b, _, precision, preferred_element_type):\n"
            source += (
                f"    return ({FAULTS[fake_gpu.faults[side]]}).astype(preferred_element_type)\n"
            )
        worker = fake_gpu.worker(side)
        worker.compile(source, {})
        self.run, self.seconds = worker.run, lambda: 1e-4 if side == "triton" else 1.5e-4
        tile = options.get("xla_gpu_override_gemm_autotuner", "").replace(":", "").split()
        pairs = zip(tile[::2], tile[1::2], strict=True)
        return fake_gpu.texts[side] + "".join(f'// "{k}":"{v}"\n' for k, v in pairs), []

    def close(self):
        self.is_closed = True
