"""Convert each of the three forms of an autotune log's entries into an ``AutotuneEntry``."""

import sys

from logwatch.model.autotune import Reason
from logwatch.xla.autotune_log.instructions import describe_packed
from logwatch.xla.autotune_log.records import AutotuneEntry, Config
from logwatch.xla.autotune_log.textproto import ProtoMessage
from logwatch.xla.instruction import parse_instruction, result_shape

#: An ``AutotuneResult`` names no back end, but each has a field of its own for its settings.
_BACKENDS = {
    "gemm": "cuBLAS",
    "triton": "Triton",
    "algorithm": "cuDNN",
    "conv": "cuDNN",
    "cuda_conv_plan": "cuDNN",
    "custom_kernel_fusion": "custom kernel",
}
_NOT_SETTINGS = ("failure", "run_time", "scratch_bytes")
_KINDS: dict[str, Reason] = {
    "WRONG_RESULT": "wrong_results",
    "WRONG_RESULTS": "wrong_results",
    "REDZONE_MODIFIED": "out_of_bounds_write",
    "REDZONE_CHECK_FAILED": "out_of_bounds_write",
    "COMPILATION_FAILED": "did_not_compile",
    "EXECUTION_FAILED": "did_not_run",
}
#: XLA gives these two mismatches a failure kind that harmless failures have too, so their messages
#: identify them.
_LEGACY_MISMATCH = "Results do not match the reference"
_OVERRUN = "kernel wrote past its allocated buffer"
#: An entry without any of these holds no mismatch.
MISMATCH_SIGNS = (b"WRONG_RESULT", b"REDZONE_", _LEGACY_MISMATCH.encode(), _OVERRUN.encode())
#: The characters of an instruction that are parsed for its name and metadata.
_MAX_INSTRUCTION = 1 << 16


def from_results(message: ProtoMessage, line: int) -> AutotuneEntry:
    """Read a ``logs`` entry. Only the unified autotuner's have an ``instr``.

    Raises:
        MalformedError: the instruction is damaged.
    """
    legacy = message.get("instr") is None
    instruction = describe_packed(message.child("instr"))
    return AutotuneEntry(
        line=line,
        legacy=legacy,
        configs=[config_of_result(result, legacy) for result in message.children("results")],
        name=message.text("fusion_name") or instruction.name,
        hlo=instruction.hlo,
        shape=instruction.shape,
        op_name=instruction.op_name,
        fingerprint=instruction.fingerprint,
        count=max(message.integer("fusion_count"), 0) or None,
        selected_backend=message.text("selected_backend") or None,
    )


def from_profiles(message: ProtoMessage, line: int, device: str | None) -> AutotuneEntry:
    """Read an ``instruction_profiles`` entry."""
    hlo = message.text("hlo_text").strip()
    instruction = parse_instruction(hlo[:_MAX_INSTRUCTION])
    passed = [_profile(profile, None) for profile in message.children("config_profiles")]
    failed = [
        _profile(profile, _reason(profile.text("kind"), profile.text("message"), legacy=False))
        for profile in message.children("failed_configs")
    ]
    return AutotuneEntry(
        line=line,
        legacy=False,
        configs=passed + failed,
        name=instruction.name,
        hlo=hlo or None,
        shape=result_shape(hlo),
        op_name=instruction.op_name,
        fingerprint=message.text("hlo_fingerprint") or None,
        device=device,
    )


def config_of_result(result: ProtoMessage, legacy: bool) -> Config:
    """Read an ``AutotuneResult``. ``legacy``: an autotuner before the unified one wrote it."""
    settings = ProtoMessage([field for field in result.fields if field[0] not in _NOT_SETTINGS])
    key = settings.fields[0][0] if settings.fields else ""
    backend = _BACKENDS.get(key) or result.child("other").text("name") or None
    if key == "other":
        settings = result.child("other").child("config")
    text, time = sys.intern(str(settings)), _nanoseconds(result)
    scratch = max(result.integer("scratch_bytes"), 0)
    if not isinstance(failure := result.get("failure"), ProtoMessage):
        return Config(backend, text, time, scratch_bytes=scratch)
    message = failure.text("msg")
    reason = _reason(failure.text("kind"), message, legacy)
    return Config(backend, text, time, reason, message, scratch)


def _profile(profile: ProtoMessage, failure: Reason | None) -> Config:
    config = profile.child("config")
    return Config(
        sys.intern(config.text("backend")) or None,
        sys.intern(str(config.child("backend_config"))),
        _nanoseconds(profile),
        failure,
        profile.text("message"),
        max(profile.integer("scratch_bytes"), 0),
    )


def _reason(kind: str, message: str, legacy: bool) -> Reason:
    if _OVERRUN in message:
        return "out_of_bounds_write"
    if kind == "DISQUALIFIED":
        # The GEMM fusion autotuner says this of a mismatch, as WRONG_RESULT could still win there.
        if message.startswith(_LEGACY_MISMATCH):
            return "wrong_results"
        return "other" if legacy else "did_not_run"
    return _KINDS.get(kind, "other")


def _nanoseconds(result: ProtoMessage) -> int | None:
    """Return the run time. XLA writes zero for a configuration that it did not time."""
    time = result.child("run_time")
    return max(time.integer("seconds") * 10**9 + time.integer("nanos"), 0) or None
