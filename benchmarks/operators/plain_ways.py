"""Loaded before an operator, it swaps the trick that `PLAIN_WAY` names for the plain way."""

import os
from unittest import mock

from trimtab.client.auth.connection import Connection, Login


def aiohttp_route(server, settings):
    from trimtab.client.http.proxied import ProxiedRoute

    return ProxiedRoute(Connection(server, "the benchmark", Login()), settings)


PLAIN_WAYS = {
    "aiohttp": ("trimtab.client.http.transport.DirectRoute", aiohttp_route),
    "kwargs": ("trimtab.handlers.declaring.callees._ignores_kwargs", lambda function: False),
}

if name := os.environ["PLAIN_WAY"]:
    mock.patch(*PLAIN_WAYS[name]).start()
