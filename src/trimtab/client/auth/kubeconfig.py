"""Finds the cluster: in the given kubeconfig, `KUBECONFIG`, the pod, or `~/.kube/config`."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote, urlsplit

import msgspec

from trimtab.client.auth.connection import Connection, ExecPlugin, Login, Pem
from trimtab.client.errors import ConfigError
from trimtab.client.files import read_file
from trimtab.client.http.proxies import check_proxy, proxy_from_environment
from trimtab.kube.yaml.documents import DocumentError, parse_documents
from trimtab.values.json import Json, scalar_text

SERVICE_ACCOUNT: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# These keys' values stay text. By YAML's rules, the namespace `n` would be false, and the
# password `0123` would be 83.
_TEXT_KEYS: Final = frozenset(
    {
        *("current-context", "name", "cluster", "user", "namespace", "tls-server-name"),
        *("token", "tokenFile", "username", "password", "as", "as-uid", "as-groups"),
        *("args", "value", "certificate-authority", "client-certificate", "client-key"),
    }
)


def find_connection(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Connection:
    in_pod = bool(environ.get("KUBERNETES_SERVICE_HOST")) and not context
    if kubeconfig is not None:
        paths = [_expanded(kubeconfig)]
    elif listed := environ.get("KUBECONFIG"):
        candidates = [_expanded(each) for each in listed.split(os.pathsep) if each]
        paths = [path for path in candidates if path.exists()]
        if not paths:
            raise ConfigError(
                f"KUBECONFIG names no file that exists ({listed}). Correct it, or unset it."
            )
    elif in_pod and (SERVICE_ACCOUNT / "token").exists():
        return _in_cluster(environ, SERVICE_ACCOUNT)
    elif (home := Path.home() / ".kube" / "config").exists():
        paths = [home]
    elif in_pod:
        raise ConfigError(
            f"This pod has no token in {SERVICE_ACCOUNT}. Set automountServiceAccountToken: true."
        )
    else:
        raise ConfigError(
            "No cluster is configured: KUBECONFIG is not set, there is no ~/.kube/config, and "
            "this is not a pod. Point KUBECONFIG at a cluster, or use `trimtab dev FILE`, "
            "which starts a local one."
        )
    try:
        return _from_files(paths, context, environ)
    except DocumentError as error:
        raise ConfigError(str(error)) from None


def _expanded(path: str | os.PathLike[str]) -> Path:
    # `Path.expanduser` raises for an unknown user. This leaves the `~name`, as a shell does.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _in_cluster(environ: Mapping[str, str], folder: Path) -> Connection:
    host = environ["KUBERNETES_SERVICE_HOST"]
    host = f"[{host}]" if ":" in host else host
    server = f"https://{host}:{environ.get('KUBERNETES_SERVICE_PORT') or 443}"
    namespace = folder / "namespace"
    return Connection(
        server,
        "the pod's service account",
        Login(token_file=folder / "token"),
        namespace.read_text().strip() if namespace.exists() else "default",
        folder / "ca.crt",
        proxy=proxy_from_environment(server, environ),
    )


class _Section(msgspec.Struct, frozen=True):
    """A mapping in a kubeconfig, which knows where it is for errors and for relative paths."""

    values: Json
    file: Path
    title: str

    def __str__(self) -> str:
        return f"{self.title} of {self.file}"

    def get(self, key: str, kind: type, what: str) -> Any:
        value = self.values.get(key)
        if value is not None and not isinstance(value, kind):
            raise ConfigError(f"In {self}, `{key}` must be {what}.")
        return value or kind()

    def text(self, key: str) -> str:
        return scalar_text(self.values.get(key)) or str(self.get(key, str, "a string"))

    def texts(self, key: str) -> list[str]:
        texts = [scalar_text(each) for each in self.get(key, list, "a list")]
        if None in texts:
            raise ConfigError(f"In {self}, `{key}` must be a list of strings.")
        return [str(text) for text in texts]

    def section(self, key: str, title: str = "") -> "_Section":
        return _Section(self.get(key, dict, "a mapping"), self.file, title or self.title)

    def sections(self, key: str) -> list["_Section"]:
        entries = self.get(key, list, "a list")
        if not all(isinstance(entry, dict) for entry in entries):
            raise ConfigError(f"In {self}, each entry of `{key}` must be a mapping with a name.")
        return [_Section(entry, self.file, self.title) for entry in entries]

    def path(self, key: str) -> Path | None:
        text = self.text(key)
        if "\0" in text:
            raise ConfigError(f"In {self}, `{key}` holds a NUL character. Remove it.")
        return self.file.absolute().parent / _expanded(text) if text else None

    def pem(self, key: str) -> Pem | None:
        if not (data := self.text(f"{key}-data")):
            return self.path(key)
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise ConfigError(
                f"In {self}, `{key}-data` is not base64. It should be a PEM file, base64-encoded."
            ) from None


def _from_files(paths: list[Path], context: str | None, environ: Mapping[str, str]) -> Connection:
    # As in kubectl, the first file to define a name wins.
    named: dict[str, dict[str, _Section]] = {"cluster": {}, "context": {}, "user": {}}
    is_empty = True
    for path in paths:
        for document in parse_documents(
            read_file(path, "the kubeconfig"), f"The kubeconfig {path}", text_keys=_TEXT_KEYS
        ):
            is_empty = False
            if not isinstance(document, dict):
                raise ConfigError(f"{path} is not a kubeconfig: it holds no mapping.")
            top = _Section(document, path, "the top level")
            context = context or top.text("current-context")
            for kind, known in named.items():
                for entry in top.sections(f"{kind}s"):
                    name = entry.text("name")
                    known.setdefault(name, entry.section(kind, f"{kind} {name!r}"))
    files = ", ".join(map(str, paths))
    if is_empty:
        raise ConfigError(f"The kubeconfig {files} is empty. Export it from the cluster again.")

    def look_up(kind: str, name: str) -> _Section:
        if name not in named[kind]:
            known = ", ".join(named[kind]) or "none"
            raise ConfigError(f"There is no {kind} {name!r} in {files}. It has: {known}.")
        return named[kind][name]

    if not context:
        raise ConfigError(
            f"No current context is set in {files}. Choose one with --context or `kubectl config "
            f"use-context`. It has: {', '.join(named['context']) or 'none'}."
        )
    chosen = look_up("context", context)
    cluster = look_up("cluster", chosen.text("cluster"))
    user = look_up("user", chosen.text("user")) if chosen.text("user") else None
    server, authority = _server(cluster), cluster.pem("certificate-authority")
    insecure = cluster.get("insecure-skip-tls-verify", bool, "true or false")
    if insecure and authority:
        raise ConfigError(
            f"{cluster} has both a certificate authority and insecure-skip-tls-verify. Drop one."
        )
    proxy = cluster.text("proxy-url")
    return Connection(
        server,
        str(chosen),
        _login(user, cluster) if user else Login(),
        chosen.text("namespace") or "default",
        authority,
        insecure,
        cluster.text("tls-server-name") or None,
        check_proxy(proxy, str(cluster)) if proxy else proxy_from_environment(server, environ),
    )


def _server(cluster: _Section) -> str:
    server = cluster.text("server").strip().rstrip("/")
    server = server if "://" in server else f"https://{server}"
    try:
        url = urlsplit(server)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        usable = usable and not (url.query or url.fragment or url.username or " " in server)
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError(f"In {cluster}, `server` must be a URL like https://host:6443.")
    return server


def _login(user: _Section, cluster: _Section) -> Login:
    if user.values.get("auth-provider"):
        raise ConfigError(
            f"{user} uses `auth-provider`, which Trimtab does not support. Switch to an exec "
            "plugin, such as kubelogin for OIDC."
        )
    certificate, key = user.pem("client-certificate"), user.pem("client-key")
    if bool(certificate) != bool(key):
        raise ConfigError(f"{user} needs both client-certificate and client-key, or neither.")
    authorization = None
    if token := user.text("token").strip():
        authorization = f"Bearer {token}"
    elif user.text("username"):
        pair = f"{user.text('username')}:{user.text('password')}"
        authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
    plugin = _plugin(user.section("exec"), cluster) if user.values.get("exec") else None
    return Login(
        authorization, user.path("tokenFile"), certificate, key, plugin, _impersonation(user)
    )


def _impersonation(user: _Section) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.text("as")), ("Impersonate-Uid", user.text("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.texts("as-groups")]
    extra = user.section("as-user-extra")
    for key in extra.values:
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", it) for it in extra.texts(key)]
    if not all(value.isprintable() for _, value in headers):
        raise ConfigError(f"In {user}, an `as` field holds a control character. Remove it.")
    return tuple((name, value) for name, value in headers if value)


def _plugin(section: _Section, cluster: _Section) -> ExecPlugin:
    command = section.text("command")
    if not command or not section.text("apiVersion"):
        raise ConfigError(f"In {section}, `exec` needs a `command` and an `apiVersion`.")
    wants_cluster = section.get("provideClusterInfo", bool, "true or false")
    mode = section.text("interactiveMode") or "IfAvailable"
    if mode not in ("Never", "IfAvailable", "Always"):
        raise ConfigError(f"In {section}, `interactiveMode` must be Never, IfAvailable or Always.")
    return ExecPlugin(
        # A bare name is looked up in PATH; anything else is relative to the kubeconfig.
        str(section.path("command")) if os.sep in command else command,
        tuple(section.texts("args")),
        {entry.text("name"): entry.text("value") for entry in section.sections("env")},
        section.text("apiVersion"),
        section.text("installHint"),
        mode,
        _cluster_info(cluster) if wants_cluster else None,
    )


def _cluster_info(cluster: _Section) -> Json:
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {key: cluster.values[key] for key in shared if key in cluster.values}
    if authority := cluster.pem("certificate-authority"):
        pem = read_file(authority, "the CA file") if isinstance(authority, Path) else authority
        info["certificate-authority-data"] = base64.b64encode(pem).decode()
    for extension in cluster.sections("extensions"):
        if extension.text("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.values.get("extension")
    return info
