"""Find the matmul behind the logged values, from the log alone (evidence ``recovered``)."""

from logwatch.judge.recover.assign import Recovery
from logwatch.judge.recover.entry import RecoveryResult, forget, recover
from logwatch.judge.recover.matmul import Matmul

__all__ = ["Matmul", "Recovery", "RecoveryResult", "forget", "recover"]
