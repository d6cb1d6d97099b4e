"""Two versions of a kind, whose converters lose something in every way."""

from typing import Annotated, Literal

from pydantic import Field

import trimtab

# The end of an operator's file, with which `trimtab check` tries 20 objects for each pair, not 100.
FEWER_TRIALS = """
from trimtab.testing.converters import try_converter
try_converter.__defaults__ = (20,)
"""


def versions(kind="Fleet", storage="v2", group="test.example"):
    names = {"group": group, "kind": kind}

    class PoolV1(trimtab.Model):
        name: str
        nodes: int = 1

    class SpecV1(trimtab.Model):
        image: str = Field(pattern=r"^[a-z]+:[0-9]+$")
        replicas: int = Field(1, ge=0, le=9)
        legacy: str | None = None
        pools: Annotated[list[PoolV1], trimtab.ListMap("name")] = Field(default_factory=list)

    class Pool(PoolV1):
        spot: bool = False

    class SpecV2(trimtab.Model):
        repository: str = Field(pattern=r"^[a-z]+$")
        tag: str = Field(pattern=r"^[0-9]+$")
        size: int = Field(1, ge=0, le=99)
        tier: Literal["basic", "gold"] = "basic"
        notes: str | None = None
        groups: Annotated[list[Pool], trimtab.ListMap("name")] = Field(default_factory=list)

    class StatusV2(trimtab.StandardStatus):
        leader: str | None = None

    class V1(trimtab.CustomResource, **names, version="v1", storage=storage == "v1"):
        spec: SpecV1
        status: trimtab.StandardStatus | None = None

    class V2(trimtab.CustomResource, **names, version="v2", storage=storage == "v2"):
        spec: SpecV2
        status: StatusV2 | None = None

    def up(old: V1) -> V2:
        if "broken" in old.metadata.labels:
            raise ValueError("it is broken")
        repository, tag = old.spec.image.split(":")
        groups = [Pool(name=it.name, nodes=it.nodes) for it in old.spec.pools]
        return V2(
            spec=SpecV2(repository=repository, tag=tag, size=old.spec.replicas, groups=groups)
        )

    async def down(new: V2) -> V1:
        spec = new.spec
        pools = [PoolV1(name=it.name, nodes=it.nodes) for it in spec.groups]
        image = f"{spec.repository}:{spec.tag}"
        return V1(spec=SpecV1(image=image, replicas=min(spec.size, 9), pools=pools))

    return V1, V2, up, down
