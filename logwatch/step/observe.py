"""Find out what the compiled step chose at its decisions, by compiling it with callbacks there.

The callbacks can change how XLA fuses the step, so the caller checks that the outputs stay put.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import mlir

from logwatch.step import compat, decisions, jaxprs
from logwatch.step.jaxprs import Path, Site
from logwatch.step.program import Program

#: For each decision and device, its choices in the order in which they were made.
Choices = dict[tuple[Site, int], list[Any]]


class Observation(NamedTuple):
    choices: Choices
    outputs: list[Any]


class _Reporter:
    """Sends one decision's choices to the host. It is the parameter of a ``report`` equation."""

    def __init__(self, eqn: Any, site: Site, axes: tuple[Any, ...], choices: Choices) -> None:
        self._eqn, self._site, self._axes, self._choices = eqn, site, axes, choices
        # Reading a value keeps XLA from fusing it away, so read no more than is needed.
        by_operands = eqn.primitive.name in ("sort", *decisions.BY_OPERAND)
        self.reads = list(eqn.invars if by_operands else eqn.outvars[-1:])

    def send(self, *values: Any) -> list[Any]:
        device = jax.lax.axis_index(self._axes) if self._axes else 0
        jax.debug.callback(self._receive, device, decisions.choice(self._eqn, values, values))
        return []

    def _receive(self, device: Any, choice: Any) -> None:
        self._choices[self._site, int(np.asarray(device))].append(np.array(choice))


_report = compat.Primitive("logwatch_report")
_report.multiple_results = True
_report.def_effectful_abstract_eval(lambda *_, reporter: ([], {compat.DEBUG_EFFECT}))
mlir.register_lowering(_report, mlir.lower_fun(lambda *values, reporter: reporter.send(*values)))
compat.allow_in_shard_map(_report)


def observe(program: Program, sites: Collection[Site]) -> Observation:
    """Run the compiled step again, and record its choices at some decisions."""
    choices: Choices = defaultdict(list)
    around = {path[:depth] for path, _ in sites for depth in range(len(path) + 1)}
    effect = {compat.DEBUG_EFFECT}

    def rewritten(jaxpr: Any, path: Path, axes: tuple[Any, ...]) -> Any:
        if path not in around:
            return jaxpr
        eqns = []
        for index, eqn in enumerate(jaxpr.eqns):
            old = jaxprs.bodies(eqn)
            inner = compat.manual_axes(eqn.params) if eqn.primitive.name == "shard_map" else axes
            new = [rewritten(body, (*path, (index, at)), inner) for at, body in enumerate(old)]
            if any(one is not other for one, other in zip(old, new, strict=True)):
                eqn = jaxprs.with_bodies(eqn, new).replace(effects={*eqn.effects, *effect})
            if not eqn.primitive.name.startswith("debug_"):  # the step has printed once already
                eqns.append(eqn)
            if (path, index) in sites:
                reporter = _Reporter(eqn, (path, index), axes, choices)
                report = eqn.replace(primitive=_report, invars=reporter.reads, outvars=[])
                eqns.append(report.replace(params={"reporter": reporter}, effects=effect))
        return jaxpr.replace(eqns=eqns, effects={*jaxpr.effects, *effect})

    top = rewritten(program.jaxpr.jaxpr, (), ())
    outputs = program.compile(compat.ClosedJaxpr(top, program.jaxpr.consts))()
    found = dict(choices)
    choices.clear()  # jax's caches keep the reporters alive
    return Observation(found, outputs)
