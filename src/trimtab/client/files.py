"""Reads users' files, within the size limit."""

from pathlib import Path

from trimtab.kube.yaml.documents import MAX_BYTES, DocumentError


def read_file(path: Path, what: str) -> bytes:
    """The file's bytes, up to one past the limit, so that the caller can tell it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"Can't read {what} {path}: {error.strerror}.") from None
