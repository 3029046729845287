"""The probes for each kind of fault, chosen to suit a caller's own inputs.

``operands`` are the values of those inputs, and ``domain`` says which of them may be changed.
``short_range`` means that the kernel works in f16 or fp8, which overflow early.
The sizes here are empirical choices: far enough out to expose faults, and near enough that the
products of a correct kernel stay finite.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from logwatch.checks import probes
from logwatch.checks.domain import Domain
from logwatch.checks.errors import rms
from logwatch.checks.probes import Probe
from logwatch.numerics.arrays import Array
from logwatch.numerics.formats import F32, FloatFormat

#: Powers of two to scale by: for all operands together, and for the first alone.
_POWERS = (-4, 4, -10, 10), (-8, -20, 7, 20)
_SHORT_RANGE_POWERS = (-4, 2, 4), (-8, 7)
_CONSTANTS, _SHORT_RANGE_CONSTANTS = (0.0, 1.0, 1e6, 1e-6), (0.0, 1.0, 100.0, 1e-2)
#: The terms of a sum are spread over this many powers of two.
_OCTAVES, _SHORT_RANGE_OCTAVES = 8, 4
#: An offset takes up this fraction of a format's bits. At just under half, the values still hold
#: their spread, but their squares hardly do, which exposes a one-pass variance.
_OFFSET_BITS = 0.46
#: Added to 1, the first of these is about the last bit of f32, and the second is lost in bf16.
_TINY_TERM, _SMALL_TERM = 1e-7, 2.0**-8
#: A subnormal probe lies at most this many powers of two below the smallest normal number, and a
#: barely normal one this many above it.
_SUBNORMAL_OCTAVES, _NORMAL_OCTAVES = 7, 3


def scales(domain: Domain, *, short_range: bool) -> Iterator[Probe]:
    """Yield probes that make all operands, and then the first alone, much smaller or larger."""
    together, alone = _SHORT_RANGE_POWERS if short_range else _POWERS
    first = domain.primary or domain.scalable[:1]
    for operands, powers in ((domain.scalable, together), (first, alone)):
        suffix = "" if operands == domain.scalable else " in the first input"
        for probe in map(probes.scaled, powers if operands else ()):
            yield probe.on(operands, probe.label + suffix)


def constants(operands: Sequence[Array], domain: Domain, *, short_range: bool) -> Iterator[Probe]:
    """Yield probes with constant values and with zeros, which expose a division by zero."""
    if not domain.free:
        return
    for value in _SHORT_RANGE_CONSTANTS if short_range else _CONSTANTS:
        yield probes.constant(value).on(domain.primary)
    if len(domain.free) > 1:
        yield Probe(lambda values: 0.0 * values, "inputs that are 0 throughout", True, domain.free)
    # Real data has scattered zeros, from padding and from ReLUs.
    quarter = np.random.default_rng(2).random(operands[domain.free[0]].shape) < 0.25
    label = "{base} with zeros in a quarter of the first input"
    yield probes.zeroed(quarter).on(domain.primary, label)


def signs(domain: Domain) -> Iterator[Probe]:
    """Yield probes that change the signs of one operand at a time."""
    random = np.random.default_rng(3)
    for number in domain.free:
        yield probes.NEGATIVE.on([number])
        if number in domain.positive:
            yield probes.random_signs(random).on([number])


def long_sums(domain: Domain, random: np.random.Generator, *, short_range: bool) -> list[Probe]:
    """Return probes for which the order of a sum matters. The first changes nothing."""
    octaves = _SHORT_RANGE_OCTAVES if short_range else _OCTAVES
    return [
        Probe(np.asarray),
        probes.POSITIVE.on(domain.free),
        probes.wide_range(-octaves, 0, random).on(domain.free),
        probes.SORTED_ROWS.on(domain.primary),
    ]


def cancellation(
    operands: Sequence[Array], domain: Domain, precision: FloatFormat
) -> Iterator[Probe]:
    """Yield probes in which large values hide small ones. The domain must have a free operand."""
    values, is_positive = operands[domain.free[0]], domain.free[0] in domain.positive
    is_wide = precision.precision >= F32.precision
    for small in (_TINY_TERM, _SMALL_TERM) if is_wide else (_TINY_TERM,):
        yield probes.cycling([1, small, 1 if is_positive else -1, small]).on(domain.primary)
    amount = 2 ** int(_OFFSET_BITS * precision.precision) * rms(values - values.mean())
    for sign in (1,) if is_positive else (1, -1):
        yield probes.offset(sign * amount).on(domain.primary)


def narrow_accumulator(domain: Domain) -> list[Probe]:
    """Return probes whose sums keep growing, until a narrow accumulator drops their terms."""
    return [probes.POSITIVE.on(domain.free), probes.EQUAL_TERMS.on(domain.free)]


def underflow(operands: Sequence[Array], number: int, grid: FloatFormat) -> list[Probe]:
    """Return probes that make one operand barely normal, and then subnormal, in a format."""
    octaves = (_NORMAL_OCTAVES, -min(_SUBNORMAL_OCTAVES, grid.precision // 2))
    return [probes.scaled_to(operands[number], grid.min_exponent + n).on([number]) for n in octaves]
