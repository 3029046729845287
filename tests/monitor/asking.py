"""Requests to a watcher on loopback, with any headers."""

import http.client
from base64 import b64encode
from contextlib import closing


def login(password, user="anyone"):
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


def fetch(port, path, method="GET", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        return reply
