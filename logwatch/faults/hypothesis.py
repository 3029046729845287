"""A fault that might explain the side that is off."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from logwatch.faults.target import Target
from logwatch.model.words import Kind
from logwatch.xla.hlo.evaluator import Override
from logwatch.xla.hlo.graph import Node
from logwatch.xla.hlo.places import Indices, Values

#: Faults that give the true values of a sibling in the same model: the backward pass's matmul, the
#: same one without its bias, scale or activation, or the one that reads a tensor's first slice.
_OF_A_SIBLING = ("_transposed", "_missing", "slice_offset_ignored")


@dataclass
class FaultHypothesis:
    """One fault in one or more versions, such as the places at which a sum may have stopped."""

    target: Target
    fault: str
    #: Gives the output at any indices, with one row for each version.
    predict: Callable[[Indices], Values]
    #: Says what a version did, as the rest of a sentence that starts "It ".
    tell: Callable[[int], str]
    #: The bits that each version has to earn back, for being one of many.
    price: Sequence[float] | Values | float = 1.0
    kind: Kind = "bug"
    #: Whether a version's values are also the true ones of a likely operation, for which the
    #: other side would be the faulty one.
    is_reversible: Callable[[int], bool] = lambda _: False

    @property
    def is_made(self) -> bool:
        return "predicted" in vars(self)

    @cached_property
    def predicted(self) -> Values:
        return self.predict(self.target.indices)


def changed(
    target: Target, fault: str, overrides: Mapping[Node, Override], story: str, price: float = 1.0
) -> FaultHypothesis:
    """Return a guess of one version, in which some nodes are computed otherwise."""
    predict, reversible = partial(target.evaluate, overrides), fault.endswith(_OF_A_SIBLING)
    return FaultHypothesis(
        target, fault, predict, lambda _: story, price, "bug", lambda _: reversible
    )
