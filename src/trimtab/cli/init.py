"""`trimtab init`: writes a new project from the files in `template/`."""

import keyword
from importlib import resources
from pathlib import Path
from string import Template
from typing import Final

from trimtab.errors import DeclarationError, TrimtabError
from trimtab.kube.names import (
    check_group,
    check_kind,
    is_reserved_group,
    operator_name_for,
    plural_of,
)

_FILES: Final = ("main.py", "sample.yaml", "test_main.py", "Dockerfile", "README.md")
# The template's own imports, which a class of that name would hide.
_TAKEN: Final = ("Field",)


def create_project(folder: Path, group: str, kind: str) -> list[Path]:
    """Writes all of the files, or none."""
    values = _values(group, kind)
    if folder.exists() and not folder.is_dir():
        raise TrimtabError(f"{folder} is a file. Name a folder.")
    paths = [folder / name for name in _FILES]
    if present := [path.name for path in paths if path.exists() or path.is_symlink()]:
        raise TrimtabError(
            f"{folder} already has {', '.join(present)}, so nothing was written. Name another "
            "folder, or move those away."
        )
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            source = resources.files(__package__).joinpath("template", f"{path.name}.in")
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(Template(source.read_text("utf-8")).substitute(values))
    except OSError as error:
        for path in written:
            path.unlink()
        raise TrimtabError(f"Can't write to {folder}: {error.strerror}.") from None
    return paths


def _values(group: str, kind: str) -> dict[str, str]:
    try:
        check_group(group, plural_of(check_kind(kind)))
    except DeclarationError as error:
        raise TrimtabError(f"Nothing was written, because {error}.") from None
    if is_reserved_group(group):
        raise TrimtabError(
            f"The group {group} belongs to the Kubernetes project. Use a domain of your own."
        )
    is_taken = keyword.iskeyword(kind) or kind in _TAKEN
    return {
        "group": group,
        "kind": kind,
        "class_name": f"{kind}Resource" if is_taken else kind,
        "kind_keyword": f', kind="{kind}"' if is_taken else "",
        "plural": plural_of(kind),
        "singular": kind.lower(),
        "name": operator_name_for(kind),
    }
