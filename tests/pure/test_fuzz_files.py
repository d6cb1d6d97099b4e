"""A damaged kubeconfig, manifest or CRD gives a usable result, or a reason."""

import json
import re

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from support.commands import ROOT
from support.damage import ODD, RAW, attempt, damaged, fuzz, mutated, scratched, written

from trimtab.client.auth.kubeconfig import find_connection
from trimtab.client.errors import ConfigError
from trimtab.kube.breaking_changes import breaking_changes, is_comparable
from trimtab.kube.yaml.documents import DocumentError, parse_manifests
from trimtab.values.json import encode

CLUSTER = {
    "server": "https://127.0.0.1:1",
    "certificate-authority": "~/ca",
    "proxy-url": "http://p",
}
PLUGIN = {"apiVersion": "v", "command": "c", "args": ["a"], "env": [{"name": "A", "value": "b"}]}
KUBECONFIG = {
    "current-context": "c",
    "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u", "namespace": "n"}}],
    "clusters": [{"name": "k", "cluster": CLUSTER}],
    "users": [{"name": "u", "user": {"tokenFile": "t", "exec": PLUGIN, "as-groups": ["g"]}}],
}
YAML = [
    "!!bool x",
    "!!int ''",
    "!!timestamp x",
    "!!binary a",
    "!!set {a}",
    "*a",
    "0x_",
    "~nobody-/a",
]


def files(value):
    odd = mutated(value, ODD | RAW | st.sampled_from([f"@{it}@" for it in YAML]))
    as_yaml = odd.map(lambda it: re.sub('"@([^@"]+)@"', r"\1", f"--- {written(it)}").encode())
    return as_yaml | damaged(value) | scratched(yaml.safe_dump(value).encode())


@fuzz
@given(files(KUBECONFIG))
@example(encode(KUBECONFIG).replace(b"~/ca", b"~nobody-/ca"))
@example(encode(KUBECONFIG).replace(b"~/ca", rb"\u0000"))
def test_a_kubeconfig_gives_a_connection_or_a_reason(tmp_path, data):
    (tmp_path / "config").write_bytes(data)
    if connection := attempt(ConfigError, find_connection, tmp_path / "config", environ={}):
        assert connection.server.startswith("http")
        assert "\0" not in f"{connection.authority}{connection.login.token_file}"


@fuzz
@given(
    files(
        {"kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}]}
    )
)
def test_a_file_gives_manifests_or_a_reason(data):
    for manifest in attempt(DocumentError, parse_manifests, data, "f") or ():
        assert manifest["kind"] and encode(manifest)


CRD = yaml.safe_load((ROOT / "examples/statefulset-per-item/crd.yaml").read_text())


@fuzz
@given(mutated(CRD))
@example(json.loads(json.dumps(CRD).replace('"minimum": 0', '"minimum": "0"')))
@example(json.loads(json.dumps(CRD).replace('{"type": "integer"}', "null")))
def test_a_crd_from_a_file_can_be_compared_or_is_malformed(old):
    if is_comparable(old):
        assert all(breaking_changes(old, CRD))


@pytest.mark.parametrize("data", [b"", b"# later\n"])
def test_a_failed_export_is_named_as_the_cause(tmp_path, data):
    (tmp_path / "config").write_bytes(data)
    with pytest.raises(ConfigError, match="is empty"):
        find_connection(tmp_path / "config", environ={})
