"""Finds etcd, kube-apiserver and kubectl, and fetches them from conda-forge the first time.

It also starts them, each with its output in a log.
"""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from trimtab.errors import TrimtabError
from trimtab.testing import processes

KUBERNETES: Final = "1.34"

_PACKAGES: Final = (f"kubernetes-server={KUBERNETES}", f"kubernetes-client={KUBERNETES}", "etcd")
_REQUIRED: Final = ("etcd", "kube-apiserver", "kubectl")
_KEPT: Final = (*_REQUIRED, "etcdctl", "kube-controller-manager")
_OWN_COPIES: Final = (
    "Set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver and kubectl "
    "(`setup-envtest use -p path` prints one)."
)


class ControlPlaneError(TrimtabError):
    """The local control plane can't be fetched or started."""


def find_binaries() -> Path:
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).expanduser().absolute()
        if missing := [name for name in _REQUIRED if not os.access(folder / name, os.X_OK)]:
            raise ControlPlaneError(
                f"KUBEBUILDER_ASSETS is {folder}, which has no executable {', '.join(missing)}. "
                "Correct it, or unset it to have them fetched."
            )
        return folder
    if sys.platform not in ("linux", "darwin"):
        raise ControlPlaneError(f"{_no_build()} On Windows, use WSL.")
    prefix = _cache() / f"kubernetes-{KUBERNETES}-{platform.machine()}"
    if not _is_complete(prefix):
        try:
            _fetch_once(prefix)
        except OSError as error:
            raise ControlPlaneError(
                f"Can't write to {prefix.parent}: {error.strerror}. Point XDG_CACHE_HOME at a "
                f"folder that you can write to. Or: {_OWN_COPIES}"
            ) from None
    return prefix / "bin"


def launch(program: Path, flags: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
    unwanted = ("ETCD_", "HTTP_PROXY", "HTTPS_PROXY", "KUBERNETES_")
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith(unwanted)}
    environment["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # Or etcd 3.4 refuses to start there.
    # The data is thrown away. An etcd that is too old for this flag ignores it as a variable.
    environment["ETCD_UNSAFE_NO_FSYNC"] = "true"
    with log.open("ab") as output:
        return processes.start([program, *flags], stdout=output, stderr=output, env=environment)


def log_tail(log: Path) -> str:
    # Older servers follow an error with pages of usage.
    text = log.read_text(errors="replace").partition("\nUsage:")[0]
    return "\n".join(text.splitlines()[-8:])


def _cache() -> Path:
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).absolute() / "trimtab"


def _is_complete(prefix: Path) -> bool:
    return all(
        (prefix / name).exists() for name in (".complete", *(f"bin/{it}" for it in _REQUIRED))
    )


def _no_build() -> str:
    system = f"{platform.system()} {platform.machine()}"
    return (
        f"conda-forge has no build of Kubernetes {KUBERNETES} and etcd for {system}. {_OWN_COPIES}"
    )


def _fetch_once(prefix: Path) -> None:
    import fcntl

    if importlib.util.find_spec("rattler") is None:
        raise ControlPlaneError(
            "Fetching the local control plane needs Trimtab's extra `dev`; `pip install "
            f"py-rattler watchfiles` adds it. Or: {_OWN_COPIES}"
        )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process to fetch the control plane...", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_complete(prefix):
            return
        print(
            f"Fetching Kubernetes {KUBERNETES} and etcd (150 MB, once) into {prefix}",
            file=sys.stderr,
        )
        shutil.rmtree(prefix, ignore_errors=True)
        prefix.mkdir()
        # In another process: the installer's threads ignore Ctrl-C, and keep their memory.
        fetching = processes.start(
            [sys.executable, "-P", "-m", "trimtab.testing.download", prefix, *_PACKAGES], stdout=2
        )
        try:
            fetching.wait()
        finally:
            processes.stop(fetching)
        _finish(prefix)


def _finish(prefix: Path) -> None:
    outcome = prefix / "outcome"
    problem = outcome.read_text() if outcome.exists() else "the download was interrupted"
    if problem == "no build":
        raise ControlPlaneError(_no_build())
    if problem:
        raise ControlPlaneError(
            f"Can't fetch the control plane from conda-forge: {problem}. Check the network and "
            f"try again. Or: {_OWN_COPIES}"
        )
    shutil.rmtree(prefix / "downloads", ignore_errors=True)
    for program in (prefix / "bin").iterdir():
        if program.name not in _KEPT:
            program.unlink()
    outcome.rename(prefix / ".complete")
