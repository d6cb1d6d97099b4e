"""The names that Kubernetes accepts, and those that follow from a kind."""

import re

from trimtab.errors import DeclarationError

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
# A DNS label that starts with a letter.
_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_GROUP = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,58}")
_MAX_CRD_NAME = 253


def check_group(group: object, plural: str = "") -> str:
    if not isinstance(group, str) or not _GROUP.fullmatch(group):
        raise DeclarationError(
            f"the group {group!r} is not valid. A group is a domain in lower case, with at least "
            "one dot, like example.com"
        )
    if len(f"{plural}.{group}") > _MAX_CRD_NAME:
        raise DeclarationError(
            f"the group is too long: with the plural, {_MAX_CRD_NAME} characters"
        )
    return group


def is_reserved_group(group: str) -> bool:
    """A CRD in one of these needs the Kubernetes project's approval."""
    return f".{group}".endswith((".k8s.io", ".kubernetes.io"))


def check_kind(kind: object) -> str:
    if not isinstance(kind, str) or not _KIND.fullmatch(kind):
        raise DeclarationError(
            f"the kind {kind!r} is not valid. A kind is a capital letter and then up to 58 "
            "letters and digits, like Database"
        )
    return kind


def check_name(name: object, what: str, example: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DeclarationError(
            f"the {what} {name!r} is not valid. It is a lower-case letter and then up to 62 such "
            f"letters, digits and dashes, like {example}"
        )
    return name


def plural_of(kind: str) -> str:
    singular = kind.lower()
    if singular.endswith(("s", "x", "z", "ch", "sh")):
        return f"{singular}es"
    return f"{singular[:-1]}ies" if re.search(r"[^aeiou]y$", singular) else f"{singular}s"


def operator_name_for(kind: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", kind).lower()
    return f"{words[:40].rstrip('-')}-operator"
