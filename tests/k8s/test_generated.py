"""The committed models against the real API server: its OpenAPI documents, and what it returns."""

import ast
import base64
import importlib
import json
import runpy
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel
from support.commands import ROOT
from support.raw import ask

import trimtab.k8s
from trimtab.codegen.built_in import built_in_sources
from trimtab.schema.definitions import definition_of
from trimtab.schema.dumping import dump
from trimtab.testing import Cluster
from trimtab.testing.binaries import KUBERNETES

PACKAGE = Path(trimtab.k8s.__file__).parent
MODULES = [f"{it.parent.name}.{it.stem}" for it in sorted(PACKAGE.glob("*/*.pyi"))]


@pytest.fixture(autouse=True)
def _same_version(control_plane):
    """`KUBEBUILDER_ASSETS` may name a server that has other kinds and fields than the models."""
    version = json.loads(ask(control_plane, "GET", "/version").text)["gitVersion"]
    if not version.startswith(f"v{KUBERNETES}."):
        pytest.skip(f"The models are of Kubernetes {KUBERNETES}, and this is {version}.")


def classes_of(module):
    module = importlib.import_module(f"trimtab.k8s.{module}")
    return {name: getattr(module, name) for name in module.__all__}


@pytest.fixture(scope="module")
def documents(control_plane):
    with Cluster(control_plane) as cluster:
        return runpy.run_path(str(ROOT / "tools/generate_k8s.py"))["documents_of"](cluster)


def statements(source):
    """Without the imports, which the formatter sorts and thins out."""
    body = ast.parse(source).body
    return [ast.unparse(it) for it in body if not isinstance(it, ast.ImportFrom)]


def test_the_committed_models_are_what_the_generator_writes(documents):
    committed = {
        it.relative_to(PACKAGE).as_posix(): statements(it.read_text())
        for it in PACKAGE.glob("*/*.py*")
        if it.parent.name != "__pycache__"
    }
    fresh = {name: statements(it) for name, it in built_in_sources(documents).items()}
    assert committed == fresh, "They are stale. Run `make k8s`."


def full_value(schema, schemas, inside=()):
    """A value with every field that the schema has, at every depth."""
    if reference := (schema.get("allOf") or [schema])[0].get("$ref"):
        name = reference.rpartition("/")[2]
        samples = {"Time": "2030-01-02T03:04:05Z", "MicroTime": "2030-01-02T03:04:05.000000Z"}
        samples |= {"Quantity": "500m", "IntOrString": "web", "ObjectMeta": {"name": "a"}}
        if (short := name.rpartition(".")[2]) in samples:
            return samples[short]
        return {} if name in inside else full_value(schemas[name], schemas, (*inside, name))
    if "properties" in schema:
        return {key: full_value(it, schemas, inside) for key, it in schema["properties"].items()}
    if "items" in schema:
        return [full_value(schema["items"], schemas, inside)]
    if "additionalProperties" in schema:
        return {"a": full_value(schema["additionalProperties"], schemas, inside)}
    scalars = {"string": "a", "integer": 0, "number": 0.5, "boolean": False}
    return schema["enum"][-1] if "enum" in schema else scalars.get(schema.get("type"), {})


def unknown_fields(value):
    if isinstance(value, BaseModel):
        yield from value.model_extra
        value = vars(value)
    for part in value.values() if isinstance(value, dict) else value if type(value) is list else ():
        yield from unknown_fields(part)


def test_every_field_of_every_shape_has_its_attribute_and_is_written_as_it_was_read(documents):
    schemas = {k: it for each in documents for k, it in each["components"]["schemas"].items()}
    by_name = {".".join(name.split(".")[-3:]): it for name, it in schemas.items()}
    models = {f"{it}.{name}": cls for it in MODULES for name, cls in classes_of(it).items()}
    assert models.keys() == {name for name, it in by_name.items() if "properties" in it}
    del models["meta.v1.ObjectMeta"]  # It is `trimtab.ObjectMeta`, which has fewer attributes.
    for name, model in models.items():
        value = full_value(by_name[name], schemas)
        read = model.model_validate_json(json.dumps(value))
        assert (list(unknown_fields(read)), dump(read)) == ([], value), name


def signing_request():
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    request = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    pem = base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()
    return {
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": "a"},
        "spec": {"request": pem, "signerName": "example.com/a", "usages": ["client auth"]},
    }


def test_every_kind_writes_back_exactly_what_the_server_returns(cluster):
    file = Path(__file__).with_name("one_of_each.yaml")
    manifests = [*yaml.safe_load(file.read_text())["items"], signing_request()]
    kinds = [
        it
        for module in MODULES
        for it in classes_of(module).values()
        # A Binding is never returned, and a ComponentStatus would have the server probe others.
        if issubclass(it, trimtab.k8s.Kind) and it.__name__ not in ("Binding", "ComponentStatus")
    ]
    for model in (it for it in kinds if definition_of(it).plural):
        resource, returned = cluster.client.resource(model), []
        assert (resource.plural, resource.namespaced) == (
            definition_of(model).plural,
            definition_of(model).scope is None,
        )
        for manifest in manifests:
            if (manifest["apiVersion"], manifest["kind"]) == (resource.api_version, resource.kind):
                path = f"{resource.path('default')}?dryRun=All"
                returned.append(json.loads(ask(cluster.control_plane, "POST", path, manifest).text))
        if "list" in resource.verbs:
            returned += cluster.client.list(resource, all_namespaces=True)[:40]
        assert returned, f"Add a {model.__name__} to {file.name}."
        for body in returned:
            assert body["kind"] == model.__name__, body
            assert model.from_body(body).to_body() == body
