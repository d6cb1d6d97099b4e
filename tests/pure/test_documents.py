import json

import pytest
from hypothesis import given
from support.strategies import mappings, text

from trimtab.cli.yaml_io import as_yaml
from trimtab.kube.yaml.documents import MAX_BYTES, DocumentError, parse_documents, parse_manifests

PLAIN = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é\n    two\n"
BODY = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "a"},
    "data": {"text": "é\ntwo\n"},
}


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        f"\ufeff{PLAIN}".replace("\n", "\r\n").encode("utf-16-be"),
        json.dumps(BODY, indent="\t", ensure_ascii=False).encode("utf-16"),
        f"# a comment\n---\n---\n{PLAIN}---\n# nothing\n".encode(),
        json.dumps(BODY, indent="\t").encode(),
        json.dumps({"kind": "List", "items": [BODY]}).encode(),
    ],
)
def test_ordinary_files_just_work(data):
    assert parse_manifests(data, "f") == [BODY]


@pytest.mark.parametrize(
    "data",
    [
        f"{json.dumps(BODY, indent=2)}\n{json.dumps(BODY)}\n".encode(),
        PLAIN.encode("utf-8-sig") + b"---\n" + PLAIN.encode("utf-8-sig"),
        json.dumps(BODY).encode("utf-8-sig") + b"\r\n" + json.dumps(BODY).encode("utf-8-sig"),
    ],
)
def test_files_that_were_joined_give_every_object(data):
    assert parse_manifests(data, "f") == [BODY, BODY]


def test_a_no_break_space_in_a_value_is_kept():
    data = "a: Note:\xa0x\nb: |\n  \xa0y\nc:\n- '\xa0z'\nkind: kind".encode()
    expected = {"a": "Note:\xa0x", "b": "\xa0y\n", "c": ["\xa0z"], "kind": "kind"}
    assert parse_documents(data, "f", once="kind") == [expected]


def test_scalars_mean_what_they_mean_to_kubectl():
    data = b"{day: 2030-01-02, time: 1:30, sign: =, big: 1e3, more: 2.5E+10, 80: yes, s: '1e3'}"
    expected = {"day": "2030-01-02", "time": "1:30", "sign": "=", "big": 1000, "more": 2.5e10}
    assert parse_documents(data, "f") == [expected | {"80": True, "s": "1e3"}]


def test_commas_in_a_large_files_texts_are_no_values():
    body = BODY | {"data": {"table": "1,2\n" * 2_100_000}}
    assert parse_manifests(json.dumps(body).encode(), "f") == [body]
    assert parse_manifests(f"---\n{json.dumps(body)}".encode(), "f") == [body]


@given(mappings)
def test_dumped_yaml_is_read_back(value):
    assert text(parse_documents(as_yaml([value]).encode(), "f")) == text([value])


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(40)
)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a:\n\tb: 1", "line 2, column 1.*not tabs"),
        ("a:\xa01\nb: 2".encode(), "no-break space"),
        (PLAIN.replace("  name", "\xa0\xa0name").encode(), "line 4: retype the no-break space"),
        (PLAIN.replace("name: ", "name:\xa0").encode(), "line 4: retype the no-break space"),
        (PLAIN.encode() * 2, "second `kind` at line 10. Put a line with ---"),
        (f"```yaml\n{PLAIN}```\n".encode(), "line 1.*code fence"),
        (f"// exported\n{json.dumps(BODY, indent=2)}".encode(), "a comment starts with #"),
        (b"a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> x\n", "merge conflict"),
        (b"a: {{ .Values.a }}\n", "render the template"),
        (b"token: !!bool s3cret", "does not fit its !!tag"),
        (b"token: !!timestamp s3cret", "does not fit its !!tag"),
        (b"token: !!int ''", "malformed number"),
        (b"token: s3cret: x", "not valid YAML at line 1"),
        (b"token: !s3cret x", "not valid YAML at line 1"),
        (b"a: 1\nb: \xe9", "not UTF-8 at line 2"),
        (b"a: \x01", "control character"),
        (b"[" * 100_000, "nested over 100"),
        (b'{"a":' * 100_000, "nested over 100"),
        (b"a: &a [*a]", "contains itself"),
        (BOMB.encode(), "expands to over"),
        # F39
        (b"&a\n" + b"".join(b"k%d: {<<: *a}\n" % it for it in range(6000)), "contains itself"),
        (MERGES.encode(), "expands to over"),
        (b'{"a": [' + b"0," * 5_000_000 + b"0]}", "has over 2,000,000 values"),
        (b"{}" * 3_000_000, "has over 2,000,000 values"),
        (b"a: [" + b"0," * 2_100_000 + b"0]", "expands to over"),
        (b"a: " + b"[" * 1_000_000 + b" " * 1_100_000, "nested over 100"),
        (b"".join(b"%%TAG !a%d! x\n" % it for it in range(500)) + b"--- a", "over 100 %TAG"),
        (b"#" * (MAX_BYTES + 1), "larger than 16 MiB"),
        (b"just text", "Document 1 of f is not a mapping"),
        (b"kind: List\nitems: 5", "Document 1 of f"),
        (PLAIN.replace("name: a", "name: 7").encode(), "needs a string in metadata.name"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_input_is_refused_without_being_quoted(data, message):
    with pytest.raises(DocumentError, match=message) as caught:
        parse_manifests(data, "f")
    assert "s3cret" not in str(caught.value)
