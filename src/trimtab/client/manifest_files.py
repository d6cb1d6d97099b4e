"""Reads manifests from a file or a folder, as `kubectl -f` does."""

from pathlib import Path
from typing import Final

from trimtab.client.files import read_file
from trimtab.kube.yaml.documents import DocumentError, parse_manifests
from trimtab.values.json import Json

SUFFIXES: Final = (".yaml", ".yml", ".json")


def read_manifests_at(path: Path, *, recursive: bool = False) -> list[Json]:
    files = files_at(path, recursive=recursive)
    return [body for it in files for body in parse_manifests(read_file(it, "the file"), str(it))]


def files_at(path: Path, *, recursive: bool = False) -> list[Path]:
    """That file, or the manifests in that folder in the order of their names."""
    files = _files_in(path, recursive) if path.is_dir() else [path]
    if not files:
        raise DocumentError(f"There is no .yaml, .yml or .json file in the folder {path}.")
    return files


def _files_in(folder: Path, recursive: bool) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise DocumentError(f"Can't read the folder {folder}: {error.strerror}.") from None
    files = []
    for entry in entries:
        if entry.is_dir():
            if recursive and not entry.is_symlink():  # A link may lead back to its own folder.
                files += _files_in(entry, recursive)
        elif entry.name.endswith(SUFFIXES):
            files.append(entry)
    return files
