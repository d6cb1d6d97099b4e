"""Finds out whether a replica with other code is left, from the Leases and from the pods.

Neither source is enough. A pod that is starting or stopping serves webhooks but is not in the
election, and a replica outside this workload has no pod that we could recognise.
"""

import logging
import os
import socket
from collections.abc import Iterable
from typing import Final

from trimtab.app.migration_scope import PODS
from trimtab.client.api_server import ApiServer
from trimtab.client.collection import Collection, Listing
from trimtab.client.errors import ForbiddenError
from trimtab.election.leases import Candidate
from trimtab.election.roll_call import RollCall
from trimtab.errors import TrimtabError
from trimtab.kube.labels import field_selector
from trimtab.values.json import Json, decode
from trimtab.values.text import shorten

_UNFINISHED: Final = "status.phase!=Succeeded,status.phase!=Failed"
_APP: Final = "app.kubernetes.io/name"

logger = logging.getLogger("trimtab.migration")


class OtherReplicas:
    def __init__(self, server: ApiServer, own: Candidate | None) -> None:
        """`own` is None if there is no election."""
        self._server = server
        self._roll_call = own and RollCall(server, own, server.settings.election)
        self._pod_name = os.environ.get("POD_NAME") or (
            socket.gethostname() if os.environ.get("KUBERNETES_SERVICE_HOST") else None
        )
        self._pod: Json | None = None

    @property
    def pod_namespace(self) -> str | None:
        """None if this process is not in a pod."""
        return self._server.namespace if self._pod_name else None

    async def obstacle(self) -> str | None:
        """Why other code may still be running, or None. Ask again once in each retry period."""
        try:
            strangers = await self._roll_call.call() if self._roll_call else []
            pods = await self._pods_of_other_revisions()
        except ForbiddenError:
            raise
        except TrimtabError as error:
            return f"the other replicas can't be found. {str(error).rstrip('.')}"
        if pods:
            return f"pods of another revision are left: {shorten(', '.join(pods), 300)}"
        if strangers:
            names = shorten(", ".join(strangers), 300)
            return f"replicas with other code, or without --migrate, are left: {names}"
        if self._roll_call and not self._roll_call.is_complete:
            return "the other replicas are being given time to say which code they run"
        return None

    async def stop_asking(self) -> None:
        if self._roll_call:
            await self._roll_call.end()

    async def _pods_of_other_revisions(self) -> list[str]:
        if self._pod_name and self._pod is None:
            found = await self._list(None, field_selector({"metadata.name": self._pod_name}))
            if found:
                self._pod = found[0]
            else:
                logger.warning(
                    "There is no pod %s in %s, so --migrate can't look for pods of older code. "
                    "Set POD_NAME to the name of this pod.",
                    *(self._pod_name, self._server.namespace),
                )
                self._pod_name = None
        if self._pod is None:
            return []
        app = (self._pod.get("labels") or {}).get(_APP)
        return other_revisions(self._pod, await self._list(app and f"{_APP}={app}", _UNFINISHED))

    async def _list(self, labels: str | None, fields: str | None) -> list[Json]:
        server = self._server
        pods = Collection(
            server.transport, PODS, server.namespace, labels, fields, is_metadata_only=True
        )
        return [decode(it)["metadata"] async for it in Listing(pods, max_retries=0)]


def other_revisions(own: Json, pods: Iterable[Json]) -> list[str]:
    """The names of the pods that our own pod's workload made from another template.

    The pods are given by their metadata.
    """
    workload, revision = _origin(own)
    origins = ((it["name"], *_origin(it)) for it in pods)
    return sorted(
        name for name, of, at in origins if workload and of == workload and at != revision
    )


def _origin(pod: Json) -> tuple[str | None, str | None]:
    """The workload that made the pod, and the revision of its template."""
    owner = next((it for it in pod.get("ownerReferences") or () if it.get("controller")), None)
    labels = pod.get("labels") or {}
    if owner is None:
        return None, None
    if owner["kind"] == "ReplicaSet":
        # A Deployment names each of its ReplicaSets NAME-HASH.
        return f"Deployment/{owner['name'].rpartition('-')[0] or owner['name']}", owner["name"]
    return f"{owner['kind']}/{owner['name']}", labels.get("controller-revision-hash")
