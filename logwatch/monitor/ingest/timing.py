"""Work out when a log's lines were written, on the watcher's own clock.

Alerts hold these times against Prometheus's clock. A file's time comes from the file server's
clock and a line's from the job's, in an unknown zone, so both count only where the watcher did not
see the bytes arrive. A line's time is, if it was:

- appended while the watcher ran, or piped by a writer that keeps on writing: the present.
- in a file that appeared while it ran: the file's, plus the lag of the run's other files. The
  line's own time counts only if it is over a day earlier, as in a copy of an old log.
- there before the watcher started: its own, or the file's if it has none or a later one.
- appended while the watcher was down: the same, but not before the watcher stopped.
- piped in a first burst, as by ``cat``: its own if that has a zone, or else the present.
"""

from typing import NamedTuple

from logwatch.parse.timestamps import timestamp_of

#: Time zones differ by less than a day, and by whole quarters of an hour.
_DAY, _ZONE_STEP = 86_400.0, 900.0
#: How long after its last line a file's time may be, because of buffers and small clock errors.
_FLUSH_SECONDS = 60.0


class WriteTime(NamedTuple):
    """What is known of when the bytes being read were written."""

    #: Bounds on the write time: ``since <= t <= until``. The lower one may be a guess.
    until: float
    since: float = 0.0
    #: Whether they came while the watcher was looking.
    live: bool = False
    #: Whether ``since`` is certain, because the file had been read to its end at that time.
    appended: bool = False
    #: Whether they came from a pipe. A line's time without a zone is then ignored, as there is no
    #: file's time to check it against.
    piped: bool = False

    @property
    def was_seen_growing(self) -> bool:
        """Whether the log was seen to grow. A new file may be an old log that was moved in."""
        return self.live and (self.appended or self.piped)


def arrival(write_time: WriteTime, now: float, clock_lag: float, watched_until: float) -> float:
    """Return when the last of the bytes were written.

    Args:
        write_time: what the file or pipe shows.
        now: the watcher's time.
        clock_lag: how far the times of this run's files have been seen to lag behind it.
        watched_until: when the previous watcher of this state last looked at every file.
    """
    if write_time.was_seen_growing:
        return now
    if write_time.appended:
        return min(now, max(write_time.until + clock_lag, write_time.since, watched_until))
    return min(now, write_time.until + clock_lag) if write_time.live else write_time.until


def time_of_line(text: bytes, write_time: WriteTime) -> float:
    """Return when a line was written, if the watcher did not see it arrive.

    The line's own timestamp is used where it is plausible, so that an old mismatch in a backlog
    does not count as new. Otherwise the file's time is used, which errs towards alerting.
    """
    own = timestamp_of(text, write_time.until)
    if own is None or (write_time.piped and not own.exact):
        return write_time.until
    if write_time.live:
        # A new file may be a copy of an old log. Believe that only if no zone explains the age.
        return own.seconds if write_time.until - own.seconds > _DAY else write_time.until
    # A time before the bytes can have been written comes from another zone or a wrong clock.
    too_early = write_time.since - own.seconds
    if too_early > 1 and (write_time.appended or (too_early < _DAY and not own.exact)):
        return write_time.until
    return min(own.seconds, write_time.until)


def time_of_end(tail: bytes, write_time: WriteTime) -> float | None:
    """Return when a backlog's last whole line was written, or None if it does not say.

    This distinguishes a running job's log from a fresh copy of an old one, whose file is as new.
    """
    last_line = tail[: tail.rfind(b"\n") + 1].rstrip().rpartition(b"\n")[2]
    own = timestamp_of(last_line, write_time.until)
    if own is None or (write_time.piped and not own.exact):
        return None
    if write_time.live:
        return time_of_line(last_line, write_time)
    gap = write_time.until - own.seconds
    off_a_zone = abs(gap - _ZONE_STEP * round(gap / _ZONE_STEP))
    if not own.exact and gap < _DAY and off_a_zone <= _FLUSH_SECONDS:
        return write_time.until
    return min(own.seconds, write_time.until)
