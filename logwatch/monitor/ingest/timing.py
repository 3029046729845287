"""When a log was written, by the watcher's own clock.

Alerts hold these times against Prometheus's clock. A file's time comes from the file server's
clock and a line's from the job's, in an unknown zone, so both count only where the watcher did not
see the bytes arrive.
"""

from typing import NamedTuple

from logwatch.parse.timestamps import timestamp_of

#: Time zones differ by less than a day, and by whole quarters of an hour.
_DAY, _ZONE_STEP = 86_400.0, 900.0
#: How long after its last line a file's time may be, because of buffers and small clock errors.
_FLUSH_SECONDS = 60.0


class WriteTime(NamedTuple):
    """What is known of when the bytes being read were written."""

    #: Not after the one, nor, as far as is known, before the other.
    until: float
    since: float = 0.0
    #: Whether they came while the watcher was looking.
    live: bool = False
    #: Whether ``since`` is certain: the file was read to its end then.
    appended: bool = False
    #: Whether a time without a zone is worth nothing, as there is no file's time to check it by.
    piped: bool = False

    @property
    def is_witnessed(self) -> bool:
        """Whether the log was seen to grow. A new file may be an old log that was moved in."""
        return self.live and (self.appended or self.piped)


def arrival(writing: WriteTime, now: float, clock_lag: float, watched_until: float) -> float:
    """Return when the last of the bytes were written.

    Args:
        writing: what the file or pipe shows.
        now: the watcher's time.
        clock_lag: how far the times of this run's files have been seen to lag behind it.
        watched_until: when the previous watcher of this state last looked at every file.
    """
    if writing.is_witnessed:
        return now
    if writing.appended:
        return min(now, max(writing.until + clock_lag, writing.since, watched_until))
    return min(now, writing.until + clock_lag) if writing.live else writing.until


def time_of_line(text: bytes, writing: WriteTime) -> float:
    """Return when a line was written that was not seen to arrive."""
    own = timestamp_of(text, writing.until)
    if own is None or (writing.piped and not own.exact):
        return writing.until
    if writing.live:
        # A file that has just appeared is a copy of an old log only if no zone explains its age.
        return own.seconds if writing.until - own.seconds > _DAY else writing.until
    # A time before the bytes can have been written comes from another zone or a wrong clock.
    too_early = writing.since - own.seconds
    if too_early > 1 and (writing.appended or (too_early < _DAY and not own.exact)):
        return writing.until
    return min(own.seconds, writing.until)


def time_of_end(tail: bytes, writing: WriteTime) -> float | None:
    """Return when a backlog's last whole line was written, or None if it does not say.

    This tells a running job's log from a fresh copy of an old one, whose file is just as new.
    """
    last_line = tail[: tail.rfind(b"\n") + 1].rstrip().rpartition(b"\n")[2]
    own = timestamp_of(last_line, writing.until)
    if own is None or (writing.piped and not own.exact):
        return None
    if writing.live:
        return time_of_line(last_line, writing)
    gap = writing.until - own.seconds
    off_a_zone = abs(gap - _ZONE_STEP * round(gap / _ZONE_STEP))
    if not own.exact and gap < _DAY and off_a_zone <= _FLUSH_SECONDS:
        return writing.until
    return min(own.seconds, writing.until)
