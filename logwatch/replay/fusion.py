"""Prepare one fusion for a replay: its jax code, its inputs and its true values."""

import zipfile
from collections.abc import Sequence

import numpy as np

from logwatch.checks.generated import OperandSpec, storage_type
from logwatch.model.kernel import Trial
from logwatch.numerics.arrays import Array, round_to
from logwatch.numerics.formats import FORMATS
from logwatch.replay.gates import KernelSpec, Operands
from logwatch.replay.jax_source import operand_number, source_of
from logwatch.replay.options import ReplayError
from logwatch.replay.oracle import FusionOracle
from logwatch.xla.hlo import Operation, UnsupportedError
from logwatch.xla.hlo.elementwise import converted
from logwatch.xla.hlo.errors import NONSENSE
from logwatch.xla.hlo.graph import below
from logwatch.xla.hlo.movement import filling
from logwatch.xla.hlo.shapes import Shape
from logwatch.xla.inputs import RING_SIZE

#: The most elements of the operands and the output together. Each takes four bytes of memory, and
#: four in a temporary file.
MAX_ELEMENTS = 1 << 30


class PreparedFusion:
    """All that is needed to run a fusion and to check its output.

    Args:
        tile: The Triton configuration that failed, as ``tile_of`` gives it.
        logged: The comparisons that a log printed for it.

    Raises:
        ReplayError: the operation cannot be replayed.
    """

    def __init__(
        self, operation: Operation, tile: str | None = None, logged: Sequence[Trial] = ()
    ) -> None:
        self.operation, self.tile, self.logged = operation, tile, logged
        try:
            program = operation.program()
            with_dots = [r for r in program.buffers if r.sums and r.sums[0].opcode == "dot"]
            if not with_dots:
                raise ReplayError("it holds no matmul, and only those have two sides to compare")
            reading = with_dots[0]
            self.root, self.operands = reading.root, program.inputs
            if not all(node.shape.size for node in reading.nodes):
                raise ReplayError("it holds an empty array")
            if program.input_elements + self.root.shape.size > MAX_ELEMENTS:
                raise ReplayError(f"its buffers hold more than {MAX_ELEMENTS:,} elements")
            self.source = source_of(self.root, self.operands)
            self.oracle = FusionOracle(reading, self.operands)
        except UnsupportedError as error:
            raise ReplayError(f"it holds {error}, which logwatch cannot replay") from error
        except NONSENSE as error:
            raise ReplayError(f"its instructions make no sense ({error})") from error
        self.has_other_outputs = sum(not r.by_picker for r in program.buffers) > 1
        left = below(reading.sums[0].operands[0])
        numbers = {operand_number(n, self.operands) for n in left if n.opcode == "parameter"}
        self.spec = KernelSpec(
            [OperandSpec(s.dims, s.dtype, n in numbers) for n, s in enumerate(self.operands)],
            self.root.shape.dtype,
            reading.sums[0].terms,
            self.oracle,
            self.oracle.narrow_accumulators,
        )

    def autotuner_inputs(self) -> Operands:
        """Return the inputs that XLA's autotuner uses, in their logical shapes."""
        inputs, offset = [], 0
        for shape in self.operands:
            ring = filling(shape.dtype, np.arange(RING_SIZE) + offset).astype(
                storage_type(shape.dtype)
            )
            buffer = np.resize(ring, shape.size).reshape(shape.physical_dims)
            inputs.append(buffer.transpose(np.argsort(shape.order)))
            offset += shape.size
        return inputs

    def buffers(self, inputs: Operands) -> Operands:
        """Return the inputs as they lie in memory."""
        return [one.transpose(s.order) for one, s in zip(inputs, self.operands, strict=True)]

    def own_inputs(self, arrays: Sequence[Array]) -> Operands:
        """Round the user's arrays to the operands' types. A wrong shape raises ``ReplayError``."""
        if [array.shape for array in arrays] != [shape.dims for shape in self.operands]:
            held = ", ".join(str(list(array.shape)) for array in arrays[:16])
            needed = ", ".join(str(list(shape.dims)) for shape in self.operands)
            raise ReplayError(f"the inputs have the shapes {held}, but it takes {needed}")
        return [
            _in_operand_type(array, shape)
            for array, shape in zip(arrays, self.operands, strict=True)
        ]


def _in_operand_type(array: Array, shape: Shape) -> Array:
    if array.dtype.kind == "V":
        if shape.dtype != "bf16" or array.dtype.itemsize != 2:
            raise ReplayError("an input has a type that NumPy does not know: save it as float32")
        # This is how NumPy saves bfloat16.
        return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    convert = round_to if shape.dtype in FORMATS else converted
    return np.asarray(convert(array.astype(np.float64), shape.dtype), storage_type(shape.dtype))


def load_inputs(path: str) -> list[Array]:
    """Read an .npz file's arrays, in the order in which they were saved."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 8 * MAX_ELEMENTS:
                raise ValueError("it is too large")
            arrays = []
            for entry in archive.infolist():
                with archive.open(entry) as stream:
                    arrays.append(np.lib.format.read_array(stream, allow_pickle=False))
    except OSError as error:
        raise ReplayError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise ReplayError(f"{path}: this is not an .npz file of arrays ({error})") from error
    if not arrays or any(a.dtype.kind not in "biufV" or a.dtype.names for a in arrays):
        raise ReplayError(f"{path}: it must hold one array of real numbers for each operand")
    return arrays
