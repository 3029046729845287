"""Use the times in log prefixes to decide which lines belong together."""

from logwatch.model.clock import PERIOD

#: Lines of one block are usually microseconds apart. This allows for XLA's search through a large
#: tensor between two samples. All the times here are empirical choices.
NEAR_SECONDS = 1.0
#: No search for a block's next sample takes this long, even through the largest tensor.
FAR_SECONDS = 60.0
#: Running another configuration takes at least this long, and far longer than printing a line.
_PAUSE_SECONDS = 0.002
_PAUSE_FACTOR = 20

#: Seconds into the hour, or None for a line without a prefix.
Time = float | None


def time_of(clock: str) -> Time:
    """Return the seconds into the hour. Hours are ignored, as prefixes differ in time zone."""
    return int(clock[3:5]) * 60 + float(clock[6:]) if clock else None


def elapsed(start: Time, end: Time) -> float:
    """Return the seconds between two times, negative if they run backwards, or 0 if unknown."""
    if start is None or end is None:
        return 0.0
    return (end - start + PERIOD / 2) % PERIOD - PERIOD / 2


def are_near(one: Time, other: Time) -> bool:
    return abs(elapsed(one, other)) <= NEAR_SECONDS


def are_far(one: Time, other: Time) -> bool:
    return abs(elapsed(one, other)) > FAR_SECONDS


def is_pause(gap: float, pace: float) -> bool:
    """Say whether a thread that prints a line every ``pace`` seconds has been doing other work."""
    return gap > max(_PAUSE_SECONDS, _PAUSE_FACTOR * pace)
