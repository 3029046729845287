"""Who may read the watcher's routes.

A web page can point its own domain at this machine, and have a browser read from it (DNS
rebinding). Such a request carries that domain as its Host, so unknown names are refused.
"""

import hashlib
import hmac
import ipaddress
import os
import re
import socket
from base64 import b64decode
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from logwatch.model.errors import LogwatchError
from logwatch.monitor.settings import Settings
from logwatch.read.sources import describe

_HOST = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[\w.\-]+?)\.?)(?::\d*)?", re.ASCII)
#: Names that nobody can register, such as those of Compose's and Kubernetes' services.
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(?:svc|local|localhost|internal)")
#: More than any password, and little enough to read for each request.
_MAX_PASSWORD = 1024

_NO_PASSWORD = (
    "The report needs a password, as the watcher listens off loopback. Put one in a file, and name "
    "that with --password-file."
)
_UNKNOWN_HOST = (
    "This watcher does not go by that host name. Use its IP address, or give the name with "
    "--report-url."
)


class Refusal(NamedTuple):
    status: HTTPStatus
    reason: str


class Access:
    """Checks the Host header and the password. Each check returns None to let a request in."""

    def __init__(self, settings: Settings, address: str) -> None:
        """``address`` is the IP address that the server listens on."""
        self._settings = settings
        self._is_loopback = ipaddress.ip_address(address).is_loopback

    def to_metrics(self, host: str | None) -> Refusal | None:
        """Check a request for the metrics.

        Off loopback, a scraper may know the watcher by any name, so nothing is refused there.
        """
        name = _name_in(host)
        if not self._is_loopback or _PRIVATE_NAME.fullmatch(name) or self._is_own(name):
            return None
        return Refusal(HTTPStatus.MISDIRECTED_REQUEST, _UNKNOWN_HOST)

    def to_report(self, host: str | None, authorization: str) -> Refusal | None:
        """Check a request for the report.

        The host name comes first, so that a stranger's page cannot make a browser prompt for the
        password.
        """
        if not self._is_own(_name_in(host)):
            return Refusal(HTTPStatus.MISDIRECTED_REQUEST, _UNKNOWN_HOST)
        try:
            password = self.password()
        except LogwatchError as error:
            return Refusal(HTTPStatus.FORBIDDEN, str(error))
        if password is None or _is_same(password, _password_in(authorization)):
            return None
        return Refusal(HTTPStatus.UNAUTHORIZED, "Give the report's password, with any user name.")

    def password(self) -> bytes | None:
        """Read the password afresh, as its file may change. Return None if none is needed.

        Raises:
            LogwatchError: one is needed, and there is none. The message leaves out the file's name,
                in case the password itself was given in its place.
        """
        path = self._settings.password_file
        if not path:
            if self._is_loopback:
                return None
            raise LogwatchError(_NO_PASSWORD)
        try:
            # O_NONBLOCK keeps a named pipe from making the request wait.
            with open(
                path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)
            ) as file:
                if password := file.readline(_MAX_PASSWORD).strip():
                    return password
            problem = "its first line is empty"
        except OSError as error:
            problem = describe(error)
        raise LogwatchError(
            f"The report needs a password. Put one in the file of --password-file: {problem}."
        )

    def _is_own(self, name: str) -> bool:
        """Return whether a host name is the watcher's.

        Any IP address passes: it cannot be rebound, and port forwarding can lead here from any.
        """
        return _is_address(name) or bool(self._names.fullmatch(name)) or name == self._full_name

    @cached_property
    def _names(self) -> re.Pattern[str]:
        machine, listen = socket.gethostname(), self._settings.listen
        names = ["localhost", machine, machine.partition(".")[0], *(listen[:1] if listen else ())]
        patterns = [re.escape(name.lower()) for name in names]
        linked = (urlsplit(self._settings.report_url or "").hostname or "").rstrip(".")
        # As in deploy/generate, {instance} stands for each watcher's name. A host that is only
        # {instance} would allow every name, so it is ignored.
        if linked not in ("", "{instance}"):
            patterns.append(r"[\w.\-]+".join(map(re.escape, linked.split("{instance}"))))
        return re.compile("|".join(patterns))

    @cached_property
    def _full_name(self) -> str:
        """This is looked up only when no other name fits, as a resolver can be slow."""
        return socket.getfqdn().lower()


def _name_in(host: str | None) -> str:
    """Return a Host header without its port.

    Every browser sends the header, so a request without it cannot come from DNS rebinding.
    """
    if host is None:
        return "localhost"
    found = _HOST.fullmatch(host.strip().lower())
    return (found["address"] or found["name"]) if found else ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _password_in(authorization: str) -> bytes:
    scheme, _, login = authorization.strip().partition(" ")
    try:
        return b64decode(login).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _is_same(password: bytes, given: bytes) -> bool:
    """Compare digests, so that the time taken reveals nothing, not even the length."""
    return hmac.compare_digest(hashlib.sha256(password).digest(), hashlib.sha256(given).digest())
