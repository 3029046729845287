"""Parse HLO text, find the operations that an autotuner tests, and compute their true values."""

from logwatch.xla.hlo.errors import HloError, UnsupportedError
from logwatch.xla.hlo.operation import Operation, operations_in

__all__ = ["HloError", "Operation", "UnsupportedError", "operations_in"]
