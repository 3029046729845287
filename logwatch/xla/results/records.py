"""What a file of tuning results says, whichever jax wrote it."""

from dataclasses import dataclass, field
from typing import Literal

from logwatch.xla.autotune_log.textproto import ProtoMessage
from logwatch.xla.results.configs import config_key

#: "old" is XLA's ``AutotuneResults``. "new" is its ``AutotuneCache``, the default of jax 0.12.1.
Format = Literal["old", "new"]


@dataclass(frozen=True, slots=True)
class StoredResult:
    """The configuration of one instruction on one kind of GPU. What a format lacks is empty."""

    format: Format
    #: "Triton", "cuBLAS", "cuDNN" or "custom kernel", or XLA's own name for any other.
    backend: str | None
    #: As an autotune log's ``Config.settings``: ``triton { block_m: 32 block_n: 64 }``.
    settings: str
    #: The whole entry: a ``results`` or ``entries`` field's value, or an old cache file's content.
    message: ProtoMessage = field(compare=False, repr=False)
    nanoseconds: int | None = None
    #: Whether XLA noted that this very configuration mismatched, and kept it all the same.
    mismatched: bool = False
    #: Old: ``CUDA: 9.0, Cores: 132, ...``. New: 16 hexadecimal digits.
    device: str = ""
    #: Old: a fusion's canonical body or a library call's canonical text, and the key's version.
    hlo: str = ""
    version: int = 0
    #: Old cache folder: the file's name, which is a digest of those three and all there is of them.
    key_digest: str = ""
    #: New: the instruction's fingerprint, and the versions of which XLA needs one to match.
    fingerprint: str = ""
    codegen_version: str = ""
    backend_version: str = ""
    #: The kernels that a ``# kernel: ID ...`` comment above the entry names, as in a file of pins.
    kernel_ids: tuple[str, ...] = field(default=(), compare=False)

    def shares_platform(self, other: "StoredResult") -> bool:
        """Say whether XLA could take two entries for the same GPU and version."""
        # An old entry without a version gets that of the jax which loads it.
        same_version = self.version == other.version or not (self.version and other.version)
        is_alike = (self.device, self.codegen_version) == (other.device, other.codegen_version)
        return is_alike and same_version

    @property
    def as_loaded(self) -> tuple[object, ...]:
        """What an entry still has when XLA has loaded it and written it back.

        XLA fills in a missing version. The time tells a pin from an equal winner that was measured.
        """
        target = self.device, self.hlo, self.fingerprint, self.codegen_version
        return *target, config_key(self.settings), self.nanoseconds


@dataclass(frozen=True, slots=True)
class ResultsFile:
    path: str
    #: None if the file is too empty to show it.
    format: Format | None
    results: tuple[StoredResult, ...]
    #: The ``message`` of a binary file's entry has only the fields that ``wire_schemas`` names.
    is_binary: bool = False
