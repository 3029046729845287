"""The result of ``check-step`` as Prometheus metrics. docs/check-step.md describes each.

A textfile and a Pushgateway both keep what they were last given. So a check says that it is
running before it starts, and one that is killed does not leave the last pass in its place.
"""

import os
import time
from collections.abc import Callable
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Gauge

from logwatch.model.errors import LogwatchError
from logwatch.model.step import StepCheck
from logwatch.model.words import Risk
from logwatch.monitor.ingest.naming import label
from logwatch.monitor.serve.destinations import destinations
from logwatch.monitor.settings import gateway_address

Status = Literal["passed", "affected", "unknown", "error", "running"]

_STATUSES: dict[Risk, Status] = {"no": "passed", "yes": "affected", "unknown": "unknown"}
#: A result can have taken an hour, so its delivery is tried this often, a second apart.
_ATTEMPTS = 3


class StepExporter:
    """Sends the status of one step's check to a textfile, a Pushgateway, both or neither.

    A push is filed under the step's name and not the host's, so that tonight's result replaces
    last night's wherever it ran.

    Raises:
        LogwatchError: the textfile has no folder, or the gateway's address is malformed.
    """

    def __init__(
        self, name: str, textfile: str | None, push: str | None, warn: Callable[[str], None]
    ) -> None:
        try:
            address = None if push is None else gateway_address(push)
        except ValueError as error:
            raise LogwatchError(f"--push: {error}") from None
        self._step = label(name)
        self._warn = warn
        self._destinations = destinations(textfile, address, {"step": self._step}, warn)

    def start(self) -> None:
        self._send(step_metrics(self._step, "running"), attempts=1)

    def finish(self, result: StepCheck | None) -> bool:
        """Send the result, or without one, that the check failed. Return whether it arrived."""
        status = "error" if result is None else _STATUSES[result.affected]
        return self._send(step_metrics(self._step, status, result), _ATTEMPTS)

    def _send(self, metrics: CollectorRegistry, attempts: int) -> bool:
        has_arrived = True
        for destination in self._destinations:
            for attempt in range(attempts):
                time.sleep(min(attempt, 1))
                if (problem := destination.send(metrics)) is None:
                    break
            else:
                self._warn(f"{destination.where}: cannot publish the metrics: {problem}")
                has_arrived = False
        return has_arrived


def step_metrics(step: str, status: Status, result: StepCheck | None = None) -> CollectorRegistry:
    """Return a check's metrics. The number of series does not depend on the step."""
    registry = CollectorRegistry()

    def gauge(name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"logwatch_step_{name}", text, ["step", *labels], registry=registry)

    statuses = gauge("status", "1 for the status of the latest check.", "status")
    for one in get_args(Status):
        statuses.labels(step, one).set(one == status)
    changed = gauge("status_timestamp_seconds", "When the latest check started or ended.")
    changed.labels(step).set_to_current_time()
    if result is None:
        return registry
    outputs = gauge("outputs", "The step's outputs, by what the check found.", "finding")
    for finding, word in {"ok": "right", "off": "wrong", "unknown": "unknown"}.items():
        outputs.labels(step, word).set(sum(leaf.status == finding for leaf in result.leaves))
    if measured := [leaf for leaf in result.leaves if leaf.is_measured]:
        ratio = gauge("max_error_ratio", "Largest error of an output, over what rounding costs.")
        ratio.labels(step).set(max(leaf.worst_ratio for leaf in measured))
        error = gauge("max_relative_error", "Largest RMS error of an output, over its RMS value.")
        shares = (leaf.compiled.rms / leaf.scale for leaf in measured if leaf.scale)
        error.labels(step).set(max(shares, default=0.0))
    facts = {
        "wrong_side": result.wrong_side,
        "worst_output": next((leaf.path for leaf in result.off_leaves), ""),
        # Without its folder, which would make a new series for each checkout.
        "source_line": next(map(os.path.basename, result.source_lines), ""),
        "jax_version": result.jax_version,
        "device": result.device,
    }
    info = gauge("info", "What the check ran on, and where it found a fault.", *facts)
    info.labels(step, *map(label, facts.values())).set(1)
    return registry
