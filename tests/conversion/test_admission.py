"""`on.validate` and `on.mutate`."""

import base64
import json
import sys

import pytest
from support.lab import FINALIZER, manifest
from support.raw import try_creating
from support.shop import Shop

import trimtab
from trimtab import APIError
from trimtab.testing.control_plane import spare_url

VALIDATING = "validatingwebhookconfigurations"


def denial(write):
    try:
        write()
    except APIError as error:
        return error
    return None


def until_denied(lab, body, text="denied"):
    """The API server takes a moment to load a configuration."""
    lab.cluster.wait_until(lambda: text in try_creating(lab.cluster, body).text)


def test_a_manifest_with_null_metadata_is_judged_like_any_other(lab):
    lab.run("""
        @on.mutate(*WIDGETS)
        def fill_in(spec, labels, annotations, patch):
            if spec["size"] == 0:
                raise trimtab.AdmissionError("too small")
            patch.spec["seen"] = [labels.get("a"), annotations.get("b")]
    """)
    until_denied(lab, manifest("Widget", "a") | {"spec": {"size": 0}})
    body = manifest("Widget", "a") | {"spec": {"size": 1}}
    body["metadata"] |= {"labels": {"a": None}, "annotations": {"b": None}, "finalizers": None}
    arguments = ("apply", "--server-side", "-o", "json", "-f", "-")
    stored = json.loads(lab.cluster.kubectl(*arguments, input=json.dumps(body)))
    assert stored["spec"]["seen"] == ["", ""]
    assert (stored["metadata"]["labels"], stored["metadata"]["annotations"]) == (
        {"a": ""},
        {"b": ""},
    )


def test_an_object_too_deep_to_compare_is_refused_with_the_cause(lab):
    lab.run("""
        @on.validate(*WIDGETS)
        def check(spec, diff):
            if spec["size"] == 0:
                raise trimtab.AdmissionError("too small")
    """)
    until_denied(lab, manifest("Widget", "a", {"size": 0}))
    depth = 700 if sys.version_info < (3, 12) else 1200  # Those take fewer frames for a level.
    body = json.dumps(manifest("Widget", "a", {"size": 1, "deep": "DEEP"}))
    body = body.replace('"DEEP"', '{"a":' * depth + "1" + "}" * depth)
    with pytest.raises(trimtab.TrimtabError, match=r"nested too deeply"):
        lab.cluster.kubectl("create", "-f", "-", input=body)


def test_handlers_deny_warn_and_mutate_with_kopfs_arguments(lab):
    lab.run("""
        @on.startup()
        async def begin(memo):
            global LOOP
            LOOP = memo.loop = asyncio.get_running_loop()

        @on.validate(*WIDGETS)
        async def as_written_for_kopf(**_):
            assert LOOP is asyncio.get_running_loop()

        @on.mutate(*WIDGETS, operations=["CREATE"])
        async def fill_in(spec, patch, memo):
            assert memo.loop is asyncio.get_running_loop()
            patch.spec["size"] = spec.get("size", 3)
            patch.metadata.labels["a/b"] = "c"

        @on.validate(*WIDGETS, labels={"unchecked": trimtab.ABSENT})
        def check(spec, operation, dryrun, userinfo, warnings, old, new, diff, name, **_):
            if not dryrun:
                paths = [it[1] for it in diff if it[1][:1] == ("spec",)]
                note(operation, user=userinfo["username"], sides=[bool(old), bool(new)], paths=paths)
            if spec["size"] == 0:
                raise trimtab.AdmissionError("size must be positive", code=422)
            if spec["size"] == 1:
                raise KeyError("oops")
            warnings.extend(["widgets are old", "use\\r\\n\\tgadgets\\n", "\\x1b[31mnow\\x85\\udc80"])
    """)
    until_denied(lab, manifest("Widget", "w", {"size": 0}))
    widget = lab.create()
    assert (widget["spec"], widget["metadata"]["labels"]) == ({"size": 3}, {"a/b": "c"})
    refused = denial(lambda: lab.edit(widget, size=0))
    assert (refused.code, refused.message.rpartition(": ")[2]) == (422, "size must be positive")
    assert "KeyError: 'oops'" in denial(lambda: lab.edit(widget, size=1)).message
    lab.create({"size": 0}, "other", labels={"unchecked": ""})
    lab.cluster.client.create(
        manifest("Widget", lab.cluster.namespace, {"size": 0}), namespace="default"
    )
    lab.cluster.delete(widget)
    assert [(it["call"], it["sides"], it["paths"]) for it in lab.notes(user="admin")] == [
        ("CREATE", [False, True], []),
        *[("UPDATE", [True, True], [["spec", "size"]])] * 2,
        ("DELETE", [True, False], []),
    ]
    body = json.dumps(manifest("Widget", "w"))
    with pytest.raises(trimtab.TrimtabError, match="widgets are old") as warned:
        lab.cluster.kubectl("create", "--warnings-as-errors", "-f", "-", input=body)
    # F56: the API server drops a warning that has a control character.
    assert "Warning: use gadgets\nWarning: \\x1b[31mnow \\udc80\n" in str(warned.value)

    assert lab.operator.stop() == 0
    assert lab.cluster.client.list(VALIDATING) == []
    lab.cluster.wait_until(lambda: not denial(lambda: lab.edit(widget, size=0)))


def test_a_typed_handler_denies_what_its_model_rejects_but_never_strands_a_finalizer(lab):
    lab.install(Shop)
    old = lab.create({"users": [{"name": "root"}]}, "old", "Shop", finalizers=[FINALIZER])
    lab.run(
        """
        @on.mutate(Shop, operation="CREATE")
        def fill_in(obj):
            obj.spec.mode = "filled"

        @on.validate(Shop, operations=["CREATE", "UPDATE"])
        def check(obj):
            if obj.metadata.name == "old":
                raise trimtab.AdmissionError("frozen")

        @on.delete(Shop)
        def release(): pass
        """,
        imports="from shop import Shop",
    )
    until_denied(
        lab, manifest("Shop", "s", {"users": [{"name": "root"}]}), "users.0.name: root is taken"
    )
    lab.cluster.wait_until(
        lambda: lab.create({}, None, "Shop", generateName="s-")["spec"]["mode"] == "filled"
    )
    lab.cluster.delete(old)
    lab.cluster.wait_gone(old)


def test_the_configuration_is_repaired_and_follows_the_code(lab):
    hook = """
        @on.validate("secrets", persistent=True, ignore_failures=True, id="No Short/Keys")
        def check(body, warnings):
            raise ValueError(f"too short: {body['data']}")
    """
    flags = ("--name", "keeper", "--webhook-url", spare_url())
    lab.run(hook, *flags)
    secret = manifest("Secret", "s", None, "v1") | {"stringData": {"key": "hunter2"}}
    until_denied(lab, secret, "too short: {'key': '[redacted]'}")
    assert base64.b64encode(b"hunter2").decode() not in lab.operator.log
    [configuration] = lab.cluster.client.list(VALIDATING)
    lab.cluster.delete(configuration)
    assert lab.cluster.wait_for(configuration)["webhooks"] == configuration["webhooks"]

    writes = len(lab.relay.writes())
    lab.restart().stop()
    assert len(lab.relay.writes()) == writes
    lab.run("@on.mutate('secrets')\ndef nothing(): pass", *flags)
    assert lab.cluster.client.list(VALIDATING) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"operations": "CREATE"}, "is a list"),
        ({"operations": ["create"]}, "CREATE, UPDATE"),
        ({"operations": []}, "is a list"),
        ({"retries": 3}, "no option retries="),
    ],
)
def test_a_wrong_option_fails_at_import(options, expected):
    with pytest.raises(trimtab.TrimtabError, match=expected):
        trimtab.on.validate("pods", **options)(lambda: None)
