"""F55: YAML means to us what it means to the real kubectl, as we read it and as we print it."""

import itertools
import json
import os
import random

import pytest

from trimtab import Client, TrimtabError
from trimtab.cli.yaml_io import as_yaml
from trimtab.kube.yaml.documents import parse_manifests

HEAD = "apiVersion: a.example/v1\nkind: A\nmetadata: {name: a}\n"
WORDS = """y Y n N yes Yes YES yEs no on On OFF true True tRUE false null Null NULL nULL ~ = <<
    0o17 0O17 017 08 09.5 -.5 +.5 .5e3 .5_0 ._5 .5__0 .5e1_0 1e100 1e1_0 1e400 1e-400 1E3 1. 1.0 -0 -0.0
    0x1F 0X1f -0x1f 0x_1 0x 0x1p2 0b11 0B11 -0b11 0b-11 0b2 1_000 1__0 _1 1_ +_1 1e21 1e20 1e-7 1:30
    190:20:30.15 2030-01-02 2030-01-02T03:04:05Z 1.2.3 0.1234567891 1234567.5 100000.0 1e6 NaN inf
    +inf .iNf -.nan 9223372036854775807 9223372036854775808 18446744073709551616 0xffffffffffffffff
    0x1ffffffffffffffff -9223372036854775809 1234567890123456789.0 ١٢ 1e٣ 500m 1Gi 12e03 0123456789"""
CHANCE = random.Random(0)
SCALARS = [
    *WORDS.split(),
    "1" * 5000,
    *map("".join, itertools.product("018._-+exob", repeat=2)),
    *(
        "".join(CHANCE.choices("001789._-+eExob", k=CHANCE.randint(3, 7)))
        for _ in range(10 * int(os.environ.get("FUZZ_EXAMPLES") or 200))
    ),
]


def by_kubectl(cluster, text):
    arguments = ("patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json")
    return json.loads(cluster.kubectl(*arguments, input=text))["spec"]


def differences(cluster, snippets):
    """Each snippet is the value of one key."""
    text = HEAD + "spec:\n" + "".join(f"  k{n}: {it}\n" for n, it in enumerate(snippets))
    ours, theirs = parse_manifests(text.encode(), "f")[0]["spec"], by_kubectl(cluster, text)
    return [
        (it, ours[f"k{n}"], theirs[f"k{n}"])
        for n, it in enumerate(snippets)
        if spelled(ours[f"k{n}"]) != spelled(theirs[f"k{n}"])
    ]


def spelled(value):
    """kubectl holds an integer beyond 64 bits as a float, and prints that with no exponent."""
    is_huge = isinstance(value, int) and not -(2**63) <= value < 2**63
    return json.dumps(float(value) if is_huge else value, sort_keys=True)


def test_plain_scalars_as_values_and_as_keys(cluster):
    assert differences(cluster, SCALARS) == []
    # kubectl takes neither null nor an integer beyond 63 bits for a key.
    keys = [it for it in SCALARS if len(it) < 18 and it.lower() not in ("null", "~", "<<")]
    assert differences(cluster, [f"\n    {it}: x" for it in keys]) == []


def test_merges_anchors_and_tags(cluster):
    snippets = [
        "&a {p: 1, q: 1}",
        "&b {q: 2, r: 2}",
        "{<<: *a, p: 3}",
        "{p: 3, <<: *a}",
        "{<<: [*a, *b]}",
        "{<<: *a, <<: *b}",
        "{<<: {<<: *a, s: 4}}",
        "{'<<': 1}",
        "&a [again]",
        "*a",
        "{&k key: &v 1, other: *k, *v : x}",
        "{p: 1, p: 2}",
        "{1: a, 2.5: b, yes: c}",
        "[!!str 1, !!int '1', !!float 1, !!float '1.5', !!bool 'y', !!null '', ! 1, !!binary aGk=]",
        "[!!map {p: 1}, !!seq [1], !!set {p}]",
        "['y', \"08\", 'null']",
        ">\n    y",
        "",
    ]
    assert differences(cluster, snippets) == []


@pytest.mark.parametrize(
    "snippet",
    ["{<<: 1}", "{<<: [1]}", "&a {<<: *a}", "*a", "{[1]: 2}", "{~: 1}", ".inf", "!!int x"],
)
def test_what_kubectl_refuses_is_refused(cluster, snippet):
    text = f"{HEAD}spec: {snippet}\n"
    with pytest.raises(TrimtabError):
        by_kubectl(cluster, text)
    with pytest.raises(TrimtabError):
        parse_manifests(text.encode(), "f")


def test_what_is_printed_is_read_back_by_kubectl_and_by_us(cluster):
    texts = [*SCALARS, "", " a", "a\n", "a\r\nb", "---", "a\n---\nb", "\x85", "\ufeff", "é😀", "#"]
    spec = {"texts": texts, "keys": dict.fromkeys(texts, 1), "numbers": [1e100, 1e-7, -0.5, 2**62]}
    body = {"apiVersion": "a.example/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec}
    assert by_kubectl(cluster, as_yaml([body])) == spec
    assert parse_manifests(as_yaml([body]).encode(), "f") == [body]


async def test_names_in_a_kubeconfig_stay_as_they_are_written(control_plane, tmp_path):
    (tmp_path / "config").write_text(f"""
        current-context: y
        contexts: [{{name: y, context: {{cluster: "08", user: on, namespace: n}}}}]
        clusters: [{{name: 08, cluster: {{server: "{control_plane.url}", insecure-skip-tls-verify: y}}}}]
        users: [{{name: on, user: {{token: {control_plane.token}, as: 1e3, as-groups: [010, no]}}}}]
    """)
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    async with Client(tmp_path / "config") as client:
        user = (await client.create(review | {"metadata": {"name": "me"}}))["status"]["userInfo"]
        assert (client.namespace, user["username"], user["groups"][:2]) == (
            "n",
            "1e3",
            ["010", "no"],
        )
