"""Tells `trimtab dev` of edits to files."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from trimtab.errors import TrimtabError


@contextlib.contextmanager
def watching_folders(
    folders: Callable[[], set[Path]], on_edit: Callable[[Path], None]
) -> Iterator[None]:
    """Both functions are called in another thread. The folders may change meanwhile."""
    try:
        import watchfiles
    except ImportError:
        raise TrimtabError(
            "Reloading needs Trimtab's extra `dev`: `pip install py-rattler watchfiles`."
        ) from None
    is_over = threading.Event()

    def watch() -> None:
        # Not recursively: the operator's file may well lie in a home folder.
        while not is_over.is_set():
            watched = folders()
            for changes in watchfiles.watch(
                *filter(Path.is_dir, watched),
                watch_filter=None,
                recursive=False,
                stop_event=is_over,
                rust_timeout=500,
                yield_on_timeout=True,
            ):
                for path in {Path(name) for _, name in changes}:
                    on_edit(path)
                if folders() != watched:
                    break

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
