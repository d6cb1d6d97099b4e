"""A typed resource that tests and their operators share."""

from typing import Annotated

from pydantic import Field, field_validator

import trimtab


class User(trimtab.Model):
    name: str
    read_only: bool = False

    @field_validator("name")
    @classmethod
    def is_not_root(cls, name):
        if name == "root":
            raise ValueError("root is taken")
        return name


class ShopSpec(trimtab.Model):
    engine_version: str = "1"
    size: int = Field(1, ge=1)
    mode: str = "ok"
    users: Annotated[list[User], trimtab.ListMap("name")] = Field(default_factory=list)


class ShopStatus(trimtab.StandardStatus):
    size: int | None = None
    endpoint: Annotated[str, Field(pattern=r"^[\p{Alphabetic}.]+$")] | None = None


class Shop(trimtab.CustomResource, group="test.example", version="v1"):
    spec: ShopSpec
    status: ShopStatus | None = None
