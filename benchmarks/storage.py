"""Reads and writes the benchmark's own etcd, to fill or reset it far faster than the API can.

The API server watches etcd, so it serves these objects like any others. No operator may run
meanwhile.
"""

import contextlib
import http.client
import json
from base64 import b64decode, b64encode
from urllib.parse import urlsplit

# The most that etcd takes in one transaction.
BATCH = 128
# So many objects stay well below the 4 MB that a reply may have.
PAGE = 500


class Storage:
    def __init__(self, url):
        self._address = urlsplit(url).netloc

    def read(self, prefix):
        """The stored bytes of each object, by its key below /registry/."""
        stored, request = {}, _range(prefix) | {"limit": PAGE}
        while found := self._call("range", request).get("kvs"):
            for it in found:
                key = b64decode(it["key"]).decode().removeprefix("/registry/")
                stored[key] = b64decode(it["value"])
            request["key"] = _key(f"{key}\0")
        return stored

    def write(self, stored):
        """One at a time, so that each gets a resourceVersion of its own, as through the API."""
        for key, value in stored.items():
            self._call("put", _put(key, value))

    def fill(self, stored):
        """Far quicker than `write`, but only for a kind that nobody watches meanwhile.

        The objects of one transaction share a resourceVersion, so a list or a watch that ends
        among them never gets the others. The last object goes alone, which makes a consistent
        list wait for all. An operator may list from the cache as it is, so start it after one.
        """
        *puts, last = ({"requestPut": _put(*it)} for it in stored.items())
        for start in range(0, len(puts), BATCH):
            self._call("txn", {"success": puts[start : start + BATCH]})
        self._call("txn", {"success": [last]})

    def delete(self, prefix):
        """Like `fill`, only for a kind that nobody watches."""
        self._call("deleterange", _range(prefix))

    def _call(self, verb, request):
        with contextlib.closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request("POST", f"/v3/kv/{verb}", json.dumps(request))
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return json.load(response)


def _key(key):
    return b64encode(f"/registry/{key}".encode()).decode()


def _put(key, value):
    return {"key": _key(key), "value": b64encode(value).decode()}


def _range(prefix):
    return {"key": _key(prefix), "range_end": _key(prefix[:-1] + chr(ord(prefix[-1]) + 1))}
