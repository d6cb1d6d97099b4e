"""`children.ready`, for kinds that take more than a look at the child."""

from support.lab import GROUP, crd, fields, manifest, unique_kind
from support.probe import WIDGETS

from trimtab import on


def test_a_child_whose_kind_has_no_status_is_ready_and_one_that_awaits_its_status_is_not(
    parents, lab
):
    """F31, F32"""
    plain, patient = unique_kind(), unique_kind()
    lab.cluster.apply(crd(plain, status=None, subresource=False))
    status = fields(ready="boolean", observedGeneration="integer")
    lab.cluster.apply(crd(patient, status=status, subresource=False))
    owned = [f"{it.lower()}s" for it in (plain, patient)]
    # With no right to read CRDs, the schemas have to come from the server's OpenAPI document.
    kubeconfig = lab.account(
        "parent",
        ("", "events", "create patch"),
        (GROUP, " ".join([*owned, "widgets", "widgets/status"]), "list watch create patch delete"),
    )

    def handlers():
        @on.reconcile(*WIDGETS, owns=owned)
        def converge(spec, children):
            made = [children.ensure(dict(it)) for it in spec["children"]]
            return {"up": list(map(children.ready, made)), "seen": made[1].get("status", {})}

    parents.run(handlers, kubeconfig=kubeconfig)
    parent = parents.create(manifest(plain, "a", {}), child := manifest(patient, "b", {}))
    assert parents.wait(parent)["status"]["up"] == [True, False]

    # With no status subresource, each of these writes raises the generation by one.
    for observed, expected in ((5, False), (3, True)):
        written = {"ready": True, "observedGeneration": observed}
        lab.cluster.patch(child, {"status": written})
        now = lab.cluster.wait_for(parent, lambda it, seen=written: it["status"]["seen"] == seen)
        assert now["status"]["up"] == [True, expected]
