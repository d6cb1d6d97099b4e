"""Keeps a webhook from refusing what its own operator needs in order to come back.

A webhook that fails closed refuses every request while no replica answers. If that covers the
operator's next pod, or the network and the node that the pod needs, no replica ever will.
"""

import json
import os
from dataclasses import dataclass
from typing import Final, Self

from trimtab.kube.resources import Resource
from trimtab.settings import AdmissionSettings

_LEASES: Final = "leases.coordination.k8s.io"
# The API server keeps these up to date for the Service `kubernetes`, by which pods reach it.
_ADDRESSES: Final = frozenset({"services", "endpoints", "endpointslices.discovery.k8s.io"})
# A namespace selector applies to a Namespace itself too.
_NAMESPACED: Final = _ADDRESSES | {
    *("namespaces", "pods", "bindings", "secrets", "configmaps", "serviceaccounts"),
    *("resourcequotas", "poddisruptionbudgets.policy", _LEASES),
    *(f"{it}.apps" for it in ("deployments", "replicasets", "daemonsets", "controllerrevisions")),
    *(f"{it}.rbac.authorization.k8s.io" for it in ("roles", "rolebindings")),
}
# What a node needs to join, and an API server to start.
_CLUSTER_SCOPED: Final = frozenset(
    {
        *("nodes", "csinodes.storage.k8s.io", "certificatesigningrequests.certificates.k8s.io"),
        *("tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"),
        *("apiservices.apiregistration.k8s.io", "priorityclasses.scheduling.k8s.io"),
        *(f"{it}.networking.k8s.io" for it in ("ipaddresses", "servicecidrs")),
        *(f"{it}.rbac.authorization.k8s.io" for it in ("clusterroles", "clusterrolebindings")),
        "flowschemas.flowcontrol.apiserver.k8s.io",
        "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
        "customresourcedefinitions.apiextensions.k8s.io",
    }
)
# Subresources that only people use.
_INTERACTIVE: Final = ("exec", "attach", "portforward", "proxy", "ephemeralcontainers")
_API_SERVER: Final = "system:apiserver"


@dataclass(frozen=True, slots=True)
class Scope:
    """The requests that one entry of a configuration is called for."""

    # What sets its name apart from those of the handler's other entries.
    name: str
    # None is every namespace.
    namespaces: tuple[str, ...] | None
    left_out: tuple[str, ...] = ()
    # In CEL.
    condition: str | None = None
    fails_open: bool = False


@dataclass(frozen=True, slots=True)
class Exemptions:
    namespaces: tuple[str, ...] = ()
    # Those of them in which handlers are still called, but their absence refuses nothing.
    checked: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: AdmissionSettings, own: str, served: tuple[str, ...] | None) -> Self:
        """A namespace that is served by name is still checked, or there might be none left."""
        chosen, wanted = settings.exempt_namespaces, set(served or ())
        # Outside a cluster, `default` is not a home, but where a developer tries things out.
        if chosen is None and not (served or os.environ.get("KUBERNETES_SERVICE_HOST")):
            wanted = {"default"}
        names = tuple(dict.fromkeys((own, "kube-system") if chosen is None else chosen))
        return cls(names, tuple(it for it in names if it in wanted))

    def scopes(
        self, resource: Resource, subresource: str | None, served: tuple[str, ...] | None
    ) -> list[Scope]:
        is_exempt = bool(self.namespaces) and subresource not in _INTERACTIVE
        if is_exempt and resource.name in _CLUSTER_SCOPED:
            return [
                Scope("cluster", served, condition=f"!({self._is_system()})"),
                Scope("system", served, condition=self._is_system(), fails_open=True),
            ]
        if not (is_exempt and resource.name in _NAMESPACED):
            return [Scope("other", served)]
        name, left_out, condition = "workloads", self.namespaces, None
        if resource.name == _LEASES:  # A node that can't renew its Lease is taken for dead.
            name, left_out = "leases", (*left_out, "kube-node-lease")
        elif resource.name in _ADDRESSES:
            name, condition = "addresses", f"request.userInfo.username != '{_API_SERVER}'"
        if served is None:
            scopes = [Scope(name, None, left_out, condition)]
        else:
            rest = tuple(it for it in served if it not in left_out)
            scopes = [Scope(name, rest, (), condition)] if rest else []
        checked = tuple(it for it in left_out if it in (served or self.checked))
        return scopes + ([Scope("exempt", checked, fails_open=True)] if checked else [])

    def describe(self, scopes: list[Scope]) -> str | None:
        """A line for the log, if these scopes differ from what the handlers asked for."""
        effects = []
        unchecked = [it for it in self.namespaces if it not in self.checked]
        if unchecked and any(it.left_out for it in scopes):
            effects.append(f"leave out {' and '.join(unchecked)} for the kinds that pods need")
        names = {it.name for it in scopes}
        if "exempt" in names and self.checked:
            where = " and ".join(self.checked)
            effects.append(f"admit what pods need in {where} while it is away")
        if "system" in names:
            effects.append("admit Kubernetes' own writes to nodes and the like while it is away")
        if not effects:
            return None
        return (
            f"So that the operator can always come back, its webhooks {', and '.join(effects)}. "
            "To check those too, set settings.admission.exempt_namespaces = []."
        )

    def _is_system(self) -> str:
        """Whether a request is by Kubernetes itself, or by a pod in an exempt namespace."""
        users = [_API_SERVER, "system:kube-controller-manager", "system:kube-scheduler"]
        groups = ["system:nodes", "system:bootstrappers"]
        groups += [f"system:serviceaccounts:{it}" for it in self.namespaces]
        return (
            f"request.userInfo.username in {json.dumps(users)} || (has(request.userInfo.groups) "
            f"&& request.userInfo.groups.exists(it, it in {json.dumps(groups)}))"
        )
