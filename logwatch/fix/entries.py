"""Make a pin's entry in either of XLA's formats. Every part is copied from the job's own files."""

import re

from logwatch.fix.obstacle import Need, NoPinError
from logwatch.xla.autotune_log.records import AutotuneEntry, Config
from logwatch.xla.autotune_log.textproto import MalformedError, ProtoMessage, Value, parse_message
from logwatch.xla.results.configs import backend_title
from logwatch.xla.results.records import StoredResult

#: The old format has a field for each of these kinds of settings, which also names the back end.
_OLD_KINDS = ("triton", "gemm", "algorithm")
#: What XLA writes as a device's and an instruction's fingerprint, and as a back end's name.
_HEXADECIMAL = re.compile(r"[0-9a-f]+")
_ENUM_NAME = re.compile(r"[A-Z][A-Z_]*")


def has_own_key(entry: AutotuneEntry) -> bool:
    """Say whether an entry is of the newest form, which XLA writes if it uses the new format."""
    return entry.device is not None


def old_entry(key: StoredResult, config: Config) -> StoredResult:
    """Return a stored result with another configuration.

    It keeps the key's version, so that a jax whose kernels differ ignores the pin, and checks anew.
    """
    settings = _settings(config)
    if settings.fields[0][0] not in _OLD_KINDS:
        raise NoPinError(
            f"logwatch cannot write a configuration of {config.backend} in this format."
        )
    # The older pickers size a call's workspace by this.
    result = _message(scratch_bytes=_number(config.scratch_bytes))
    result.fields += settings.fields
    message = _message(
        device=key.device.encode(),
        hlo=key.hlo.encode(),
        result=result,
        version=_number(key.version),
    )
    backend = backend_title(config.backend)
    return StoredResult(
        "old",
        backend,
        config.settings,
        message,
        device=key.device,
        hlo=key.hlo,
        version=key.version,
    )


def new_entry(entry: AutotuneEntry, config: Config) -> StoredResult:
    """Return the entry that XLA would have stored, had this configuration won."""
    header, device, fingerprint = entry.header, entry.device or "", entry.fingerprint or ""
    backend = config.backend or ""
    backend_version = dict(header.backend_versions).get(backend, "")
    if not (_HEXADECIMAL.fullmatch(device) and _HEXADECIMAL.fullmatch(fingerprint)):
        why = "The autotune log lacks XLA's fingerprint of the GPU or of the instruction."
        raise NoPinError(why, Need.AUTOTUNE_LOG)
    if not ((header.codegen_version or backend_version) and _ENUM_NAME.fullmatch(backend)):
        why = "The autotune log lacks the versions without which XLA would ignore a pin in silence."
        raise NoPinError(why, Need.AUTOTUNE_LOG)
    target = _message(
        device=device.encode(),
        explicit_version=header.explicit_version.encode(),
        hlo_fingerprint=fingerprint.encode(),
    )
    key = _message(
        target=target, environment=_message(codegen_version=header.codegen_version.encode())
    )
    value = _message(
        optimal_config=_message(backend=backend, backend_config=_settings(config)),
        optimal_backend_version=backend_version.encode(),
    )
    return StoredResult(
        "new",
        backend_title(backend),
        config.settings,
        _message(key=key, value=value),
        device=device,
        fingerprint=fingerprint,
        codegen_version=header.codegen_version,
        backend_version=backend_version,
    )


def _settings(config: Config) -> ProtoMessage:
    """Return a configuration as a message with one field, such as ``triton``."""
    try:
        settings = parse_message(config.settings.encode())
    except MalformedError:
        settings = ProtoMessage()
    # An empty ``gemm`` is algorithm 0, but there is no tile without sizes.
    lacks_sizes = settings.get("triton") is not None and not settings.child("triton").fields
    is_one = len(settings.fields) == 1 and isinstance(settings.fields[0][1], ProtoMessage)
    if lacks_sizes or not is_one:
        raise NoPinError("The autotune log does not give the settings of the right configuration.")
    return settings


def _message(**fields: Value) -> ProtoMessage:
    """Return a message without its empty strings, which is how XLA writes one."""
    return ProtoMessage([(name, value) for name, value in fields.items() if value])


def _number(value: int) -> str:
    return str(value) if value else ""
