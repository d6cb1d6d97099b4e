import pytest
from support.lab import GROUP, manifest, unique_kind

from trimtab.client.schemas import CRDS
from trimtab.testing.cluster import skip_creation_delay


class Fleets:
    """A kind of its own, with the versions in `support.versions`."""

    def __init__(self, lab):
        self.lab, self.client, self.kind = lab, lab.cluster.client, unique_kind()
        self.name = f"{self.kind.lower()}s.{GROUP}"

    def run(self, code="", *arguments, storage="v2", **options):
        imports = (
            f"from versions import versions\nV1, V2, up, down = versions({self.kind!r}, {storage!r})\n"
            "on.convert(up); on.convert(down)"
        )
        return self.lab.run(code, "--install-crds", *arguments, imports=imports, **options)

    def at(self, version):
        return (GROUP, version, f"{self.kind.lower()}s")

    def create(self, name="f", spec=None, **metadata):
        skip_creation_delay(self.client, self.name)
        return self.client.create(
            manifest(self.kind, name, {"image": "app:1"} | (spec or {}), **metadata)
        )

    def crd(self):
        return self.client.get(CRDS, self.name)

    def client_config(self):
        return self.crd()["spec"]["conversion"]["webhook"]["clientConfig"]


@pytest.fixture
def fleets(lab):
    return Fleets(lab)
