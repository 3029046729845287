"""Find the key under which XLA stored an operation's winner, in the old format of results."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from logwatch.fix.obstacle import Need, NoPinError
from logwatch.xla.autotune_log.records import Config
from logwatch.xla.hlo import Operation, UnsupportedError
from logwatch.xla.results.configs import config_key
from logwatch.xla.results.operations import Outline, operation_of, outline, same_operation
from logwatch.xla.results.origin import Platform
from logwatch.xla.results.records import StoredResult
from logwatch.xla.results.store import ResultStore


class KeyIndex:
    """The keys in the tuning results of some dumps, read on first use."""

    def __init__(self, dumps: Sequence[str]) -> None:
        self._store = ResultStore(dumps)

    def key_of(
        self, operation: Operation, passed: Sequence[Config], platform: Platform
    ) -> StoredResult:
        """Return the stored result of an operation, whose key a pin can copy.

        Args:
            passed: the configurations that passed its tuning, of which XLA stores one.
            platform: what the logs say that the job ran on.

        Raises:
            NoPinError: no key fits, or several do.
        """
        alike = self._by_outline.get(outline(operation), ())
        fitting = [(key, result) for key, result in alike if same_operation(key, operation)]
        if not fitting:
            raise NoPinError(self._why_none(), Need.KEY)
        other = platform.rules_out(fitting[0][1])
        if not (fitting := [pair for pair in fitting if not platform.rules_out(pair[1])]):
            raise NoPinError(f"Its key in XLA's tuning results is for {other}.", Need.KEY)
        found = [result for key, result in fitting if same_graph(key, operation)]
        found = found or [result for _, result in fitting]
        # A process also dumps the entries that it loaded, which may be for other GPUs.
        winners = {config_key(config.settings) for config in passed}
        found = [one for one in found if config_key(one.settings) in winners] or found
        if len({(one.device, one.version) for one in found}) > 1:
            why = (
                "XLA's tuning results have it for several GPUs or versions of jax, and the "
                "autotune log does not say which it is from."
            )
            raise NoPinError(why, Need.ONE_JOB)
        if len({one.hlo for one in found}) > 1:
            why = "Several keys in XLA's tuning results fit it equally well."
            raise NoPinError(why, Need.ONE_JOB)
        return found[0]

    @cached_property
    def _by_outline(self) -> dict[Outline, list[tuple[Operation, StoredResult]]]:
        self._store.refresh()
        found: dict[Outline, list[tuple[Operation, StoredResult]]] = {}
        for result in self._store.files_of:
            if result.hlo and (key := operation_of(result.hlo)):
                found.setdefault(outline(key), []).append((key, result))
        return found

    def _why_none(self) -> str:
        need = "A pin must copy its key from XLA's tuning results"
        if unread := next(iter(self._store.unread.items()), None):
            return f"{need}, and {unread[0]} is of no use, as {unread[1]}."
        if self._by_outline:
            return f"{need}, and none of those given is for this operation."
        if self._store.files_of:
            return f"{need}, and those given are of another format, or a cache folder's digests."
        return f"{need}, and the dump has no module_*.autotune_results.pbtxt with an entry."


def same_graph(one: Operation, other: Operation) -> bool:
    """Say whether two operations take the same steps on the same shapes, in any precision."""
    with suppress(UnsupportedError):
        return one.program().key == other.program().key
    return False
