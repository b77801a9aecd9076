"""Calls to a Kubernetes API server, for one operation."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

from resources.clients.kube.cluster import Cluster, Identity
from resources.clients.kube.errors import NOT_A_SERVER, KubeNotFound, NoSuchKind, document, failure, is_of_the_api
from resources.clients.kube.kinds import POD, Kind, Object
from tfplugin import (
    ApiError,
    BeforeSend,
    NotFoundError,
    Operation,
    OutcomeUnknownError,
    ProviderError,
    RetryableError,
    ThrottlingError,
    log,
)

T = TypeVar("T")

MANAGER = "muster"
PAGE = 250
_NAMESPACE = Kind("v1", "Namespace", "namespaces")


def in_any_version(kind: Kind, call: Callable[[Kind], T]) -> T:
    """With the newest version that the cluster serves. Only a write has to ask for this: its body may differ."""
    newest, *older = kind.versions()
    try:
        return call(newest)
    except NoSuchKind:
        for each in older:
            with contextlib.suppress(NoSuchKind):
                return call(each)
        raise


def _selectors(labels: Mapping[str, str] | None, fields: Mapping[str, str] | None) -> Object | None:
    """None if nothing can match."""
    query = {}
    for name, pairs in (("labelSelector", labels or {}), ("fieldSelector", fields or {})):
        if any(set(key + value) & set(",=!()\\ ") for key, value in pairs.items()):
            return None  # no label or name is like that, and in a selector it would be syntax
        query[name] = ",".join(f"{key}={value}" for key, value in pairs.items())
    return query


class Kube:
    """Every call but a create is repeated after a passing failure; none is, for a look that is only a `best_effort`."""

    def __init__(self, cluster: Cluster, ctx: Operation, *, best_effort: bool = False) -> None:
        self._cluster, self._ctx, self._courtesy = cluster, ctx, best_effort

    @property
    def namespace(self) -> str:
        """The namespace of the kubeconfig's context, or of this pod."""
        return self._cluster.target().namespace

    @property
    def address(self) -> str:
        return self._cluster.settings.address

    def identity(self) -> str:
        """This cluster, as the state of a new object records it."""
        if self._cluster.uid is None:
            try:
                self._cluster.uid = self.get(_NAMESPACE, None, "kube-system")["metadata"]["uid"]
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._cluster.uid = ""
        return str(self._cluster.settings._replace(uid=self._cluster.uid or ""))

    def confirmed(self, recorded: str | None) -> str:
        """The record of an object that has just been found here. It costs no call if the settings tell enough."""
        if not recorded and not self._cluster.settings.ca:
            return self.identity()
        return str(self._cluster.settings._replace(uid=Identity.parse(recorded or "").uid or self._cluster.uid or ""))

    def compared(self, recorded: str) -> str:
        """`recorded` if that is this cluster, and else this cluster's own record."""
        home = Identity.parse(recorded)
        here = Identity.parse(self.identity()) if home.uid else self._cluster.settings
        return recorded if home.is_same(here) else str(here)

    def stored(self, kind: Kind, namespace: str | None, name: str) -> Object:
        """Like `get`, for an object of the state. A CRD takes its objects with it, but any server can answer 404."""
        try:
            return self.get(kind, namespace, name)
        except NoSuchKind as error:
            if versions := self._versions(kind):
                summary = f"The cluster serves {kind.name} in {', '.join(versions)}, but answered 404 for {name}."
                raise ProviderError(
                    summary, f"The provider needs {kind.api_version}. Check any proxy on the way."
                ) from error
            self._ctx.warn(f"{kind.label(namespace, name)} counts as gone: {error.api_message}", error.detail)
            raise NotFoundError(error.summary) from error

    def get(self, kind: Kind, namespace: str | None, name: str) -> Object:
        return self._json("GET", kind, namespace, name)

    def find(self, kind: Kind, namespace: str | None, name: str) -> Object | None:
        try:
            return self.get(kind, namespace, name)
        except KubeNotFound:
            return None

    def list(
        self,
        kind: Kind,
        namespace: str | None,
        labels: Mapping[str, str] | None = None,
        *,
        fields: Mapping[str, str] | None = None,
        limit: int | None = None,
    ) -> list[Object]:
        """The objects that have all of these labels and fields, up to `limit`. With no namespace, from all of them."""
        if (query := _selectors(labels, fields)) is None:
            return []
        return self._json("GET", kind, namespace, None, {"limit": limit} | query).get("items") or []

    def each(self, kind: Kind, namespace: str | None, labels: Mapping[str, str] | None = None) -> Iterator[Object]:
        """Like `list`, a page at a time. The items have their `apiVersion` and `kind`."""
        query = _selectors(labels, None)
        while query is not None:
            page = self._json("GET", kind, namespace, None, {"limit": PAGE} | query)
            for item in page.get("items") or ():
                yield {"apiVersion": page["apiVersion"], "kind": kind.name} | item
            query = query | {"continue": token} if (token := page["metadata"].get("continue")) else None

    def create(
        self, kind: Kind, namespace: str | None, body: Object, *, dry_run: bool = False, manager: str = MANAGER
    ) -> Object:
        """Unknown fields are refused. `apiVersion` and `kind` may be left out. The server records the `manager`."""
        return self._write("POST", kind, namespace, None, body, dry_run, manager)

    def replace(self, kind: Kind, namespace: str | None, body: Object, *, dry_run: bool = False) -> Object:
        """Raises Conflict unless the body's resourceVersion is the current one."""
        return self._write("PUT", kind, namespace, body["metadata"]["name"], body, dry_run, MANAGER)

    def patch(self, kind: Kind, namespace: str | None, name: str, changes: Object) -> Object:
        """A JSON merge patch: None removes a key."""
        return self._json("PATCH", kind, namespace, name, {"fieldManager": MANAGER}, changes)

    def delete(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        *,
        uid: str | None = None,
        version: str | None = None,
        foreground: bool = False,
    ) -> Object:
        """What the object owns goes too; in the `foreground`, before it.

        If the object has another `uid` or resource `version`, it stays and this raises Conflict.
        """
        options: Object = {"propagationPolicy": "Foreground" if foreground else "Background"}
        if preconditions := {key: value for key, value in (("uid", uid), ("resourceVersion", version)) if value}:
            options["preconditions"] = preconditions
        return self._json("DELETE", kind, namespace, name, None, options)

    def log(self, namespace: str, pod: str, container: str | None = None, *, lines: int | None = 200) -> str:
        """The end of a container's log. One that has not started gives "" or a CallError of status 400."""
        query = {"container": container, "tailLines": lines, "limitBytes": 4 << 20}
        operation, path = f"Reading the log of {POD.label(namespace, pod)}", f"{POD.path(namespace, pod)}/log"
        data: bytes = self._call(operation, "GET", path, query, None, (POD, pod), lambda data: data)
        return data.decode(errors="replace")

    def _versions(self, kind: Kind) -> Sequence[str]:
        """Those in which the server's own index lists the kind."""

        def index(path: str, key: str) -> Any:
            found = self._call(f"Reading {path}", "GET", path, {}, None, (None, None), document)
            return found.get(key) or []

        group: Object = next(
            (each for each in index("/apis", "groups") if kind.api_version.startswith(f"{each['name']}/")), {}
        )
        served = (each["groupVersion"] for each in group.get("versions", []))
        return [it for it in served if any(each["name"] == kind.plural for each in index(f"/apis/{it}", "resources"))]

    def _write(
        self,
        method: str,
        kind: Kind,
        namespace: str | None,
        name: str | None,
        body: Object,
        dry_run: bool,
        manager: str,
    ) -> Object:
        query = {"fieldManager": manager, "fieldValidation": "Strict", "dryRun": "All" if dry_run else None}
        body = {"apiVersion": kind.api_version, "kind": kind.name} | body
        return self._json(method, kind._replace(api_version=body["apiVersion"], older=""), namespace, name, query, body)

    def _json(
        self,
        method: str,
        kind: Kind,
        namespace: str | None,
        name: str | None,
        query: Object | None = None,
        body: Object | None = None,
    ) -> Object:
        verb = {"GET": "Reading", "POST": "Creating", "DELETE": "Deleting"}.get(method, "Updating")
        operation = f"{verb} {kind.label(namespace, name or (body or {}).get('metadata', {}).get('name'))}"

        def call(served: Kind) -> Object:
            path = served.path(namespace, name)
            answer: Object = self._call(operation, method, path, query or {}, body, (served, name), document)
            return answer

        return in_any_version(kind, call)

    def _call(
        self,
        operation: str,
        method: str,
        path: str,
        query: Object,
        body: Object | None,
        about: tuple[Kind | None, str | None],
        parse: Callable[[bytes], Any],
    ) -> Any:
        given = urlencode({key: value for key, value in query.items() if value})
        target, writes = path + (f"?{given}" if given else ""), method != "GET" and not query.get("dryRun")
        warnings: list[tuple[str, str]] = []

        def attempt(sending: BeforeSend) -> Any:
            log.debug("calling %s %s", method, target)
            session = self._cluster.connect()
            warnings.extend(session.warnings)
            sending()
            status, data, wait, said = session.send(operation, method, target, body)
            if status == 401:  # a token file or a plugin may have a newer token
                session = self._cluster.connect(refused=session)
                warnings.extend(session.warnings)
                status, data, wait, said = session.send(operation, method, target, body)
            warnings.extend((f"Kubernetes warns: {text}", f"The server's answer to: {operation}.") for text in said)
            if not 200 <= status < 300:
                raise failure(operation, *about, status, data, wait, session.stranger)
            answer = parse(data)
            if not isinstance(answer, bytes) and not is_of_the_api(answer):
                raise OutcomeUnknownError(
                    f"{operation} failed: the answer is not JSON of the API.", NOT_A_SERVER, status=status
                )
            return answer

        passing = ThrottlingError if self._courtesy or (writes and method == "POST") else RetryableError
        try:
            return self._ctx.retry(
                lambda: self._ctx.send(operation, attempt, self._cluster.pace, writes=writes), on=passing
            )
        finally:
            for summary, detail in warnings:
                if self._cluster.is_news(summary):
                    self._ctx.warn(summary, detail)
