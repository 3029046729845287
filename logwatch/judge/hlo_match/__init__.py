"""Hold a kernel's logged values against the true values of an operation, and name the fault."""

from logwatch.judge.hlo_match.choice import settle
from logwatch.judge.hlo_match.diagnosis import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose", "settle"]
