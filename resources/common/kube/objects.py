"""The base class of resources that manage the whole content of one named Kubernetes object."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, TypeVar

from resources.clients import Clients
from resources.clients.kube import ConflictError, Kind, KindNotSupportedError, Object, with_supported_version
from resources.common.kube.filters import LabelFilter, NamespaceFilter
from resources.common.kube.metadata import KubernetesResource, LabelledModel, NamespacedModel
from resources.common.kube.names import dns_label, dns_subdomain
from tfplugin import (
    ApiError,
    Cancelled,
    Context,
    IdentityMismatchError,
    IdentitySchema,
    ListResult,
    Model,
    Operation,
    OperationTimeoutError,
    Plan,
    ProviderError,
    RetryableError,
    Timeouts,
    UniqueIds,
    UnknownValueError,
    arg,
    as_provider_error,
    clone,
    differs,
    fields,
    known,
    log,
    output,
)

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_DENIED = "denied the request"
"""What an admission webhook's refusal says. Its HTTP status can be any."""
_METADATA = ("labels", "annotations")


class ClusterObjectModel(LabelledModel):
    name: str = arg("The object's name.", requires_replace=True, validator=dns_subdomain)
    id: str = output("Its name.", use_state_for_unknown=True)


class ObjectModel(NamespacedModel):
    name: str = arg("The object's name.", requires_replace=True, validator=dns_subdomain)
    id: str = output("Its namespace and name, as `NAMESPACE/NAME`.", use_state_for_unknown=True)


N = TypeVar("N", bound=ObjectModel | ClusterObjectModel)


def scope(model: LabelledModel) -> str | None:
    return model.namespace if isinstance(model, NamespacedModel) else None


class PlannedObjects(set[tuple[Kind, str | None, str]]):
    """The kind, namespace and name of each object that this provider process has planned."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()


class ObjectResource(KubernetesResource[N]):
    """Implements create, read, update, delete, import and query. A subclass sets `kind`, `expand` and `flatten`."""

    timeouts = Timeouts(create="5m", update="5m", delete="5m")
    import_id_format = "NAMESPACE/NAME"
    identity = IdentitySchema("name", optional=("namespace",))
    list_config: ClassVar[type[Model]] = NamespaceFilter
    kind: ClassVar[Kind]
    _listed: Object | None = None
    """In a query, the object that was just listed, so that reading it needs no second request."""

    @abstractmethod
    def expand(self, model: N) -> Object:
        """Return the object's top-level fields, apart from its metadata."""

    @abstractmethod
    def flatten(self, state: N, live: Object) -> None:
        """Set the model's attributes from the live object: the inverse of `expand`."""

    def merge(self, live: Object, model: N) -> Object:
        """Return the live object with the model's content, for an update."""
        return live | self.expand(model)

    def convert_to_version(self, body: Object) -> Object:
        """Convert a request's body to the field names of its `apiVersion`, if that is an older one."""
        return body

    def after_write(self, ctx: Context[N], new: N, live: Object) -> None:
        """Called after a create or an update, when the state has been saved."""

    def explain_finalizers(self, ctx: Context[N], live: Object) -> str:
        """Say what keeps a deleted object from disappearing, and what to do about it."""
        return f"It has the finalizers {', '.join(live['metadata'].get('finalizers', ()))}."

    def unique_ids(self, state: N) -> UniqueIds:
        return (state.uid,)

    def modify_plan(self, ctx: Context[N], plan: Plan[N]) -> None:
        self.api.get(PlannedObjects).add((self.kind, scope(plan.new), plan.new.name))

    def validate_plan(self, ctx: Context[N], plan: Plan[N]) -> None:
        """Do a dry run. Only a refusal of the content counts: the apply may yet create the CRD or the namespace."""
        old, new = plan.old, plan.new
        if not plan.changed() or plan.replace_attributes or not known(new):
            return
        try:
            if old is None:
                self._post(ctx, new, dry_run=True)
            else:
                self._put(ctx, old, new, dry_run=True)
        except ProviderError as error:
            if isinstance(error, ApiError) and (error.status in (400, 422) or _DENIED in error.api_message):
                refusal = f"The cluster would refuse {self._label(new)}: {error.api_message}"
                hint = error.detail or "Correct the fields that it names."
                raise ProviderError(refusal, hint, code="dry_run_refused") from error
            log.info("no dry run: %s", error.summary)

    def create(self, ctx: Context[N], new: N) -> None:
        kube = self.kube(ctx)
        new.id, new.kubernetes_cluster = self.import_id(new), kube.identity()

        def post() -> Object:
            try:
                return self._post(ctx, new)
            except ConflictError as error:
                if error.api_code != "AlreadyExists" or not (live := kube.find(self.kind, scope(new), new.name)):
                    raise RetryableError(error.summary) from error  # as when a quota was being updated
                if "deletionTimestamp" in live["metadata"]:
                    summary = f"An earlier {self._label(new)} is still being deleted."
                    raise RetryableError(summary, self.explain_finalizers(ctx, live), code="being_deleted") from error
                hint = f'Import it with the id "{new.id}", or choose another name.'
                raise ProviderError(f"{self._label(new)} already exists.", hint, code="already_exists") from error

        def find() -> Object | None:
            live = kube.find(self.kind, scope(new), new.name)
            return live if live and _was_created_with(ctx.idempotency_token, live) else None

        # A CRD that this apply has installed may not be available yet.
        made = ctx.send_once(new, send=lambda: ctx.retry(post, on=KindNotSupportedError), find=find, unique=True)
        new.uid = made["metadata"]["uid"]
        ctx.save(new)
        self.after_write(ctx, new, made)

    def read(self, ctx: Context[N], state: N) -> None:
        stored, live = clone(state), self._get(ctx, state)
        metadata = live["metadata"]
        if "deletionTimestamp" in metadata:
            ctx.warn(
                f"{self._label(state)} is being deleted.", self.explain_finalizers(ctx, live), code="being_deleted"
            )
        self.flatten(state, live)
        if not ctx.importing and differs(stored, state) and self._differs_by_defaults(ctx, stored, live):
            for name, attribute in fields(state).items():
                if not attribute.is_output:
                    setattr(state, name, getattr(stored, name))
        for name in _METADATA:  # keys that the configuration never had are not managed by it
            present = metadata.get(name, {})
            managed = present.keys() - {_LAST_APPLIED} if ctx.importing else getattr(stored, name) or ()
            setattr(state, name, {key: present[key] for key in managed if key in present} or None)
        state.id, state.uid = self.import_id(state), metadata["uid"]
        state.kubernetes_cluster = self.kube(ctx).identity_to_store(state.kubernetes_cluster)

    def update(self, ctx: Context[N], old: N, new: N) -> None:
        live = ctx.retry(lambda: self._put(ctx, old, new), on=ConflictError)
        ctx.save(new)
        self.after_write(ctx, new, live)

    def delete(self, ctx: Context[N], old: N) -> None:
        old.uid = old.uid or self._get(ctx, old)["metadata"]["uid"]
        try:
            response = self.kube(ctx).delete(self.kind, scope(old), old.name, uid=old.uid)
        except ConflictError:
            raise IdentityMismatchError(self.import_id(old)) from None
        except KindNotSupportedError:
            self._get(ctx, old)  # raises NotFoundError if the missing kind proves that the object is gone
            raise
        if response.get("metadata", {}).get("finalizers"):
            self._wait_until_deleted(ctx, old, response)

    def import_id(self, state: N) -> str:
        return "/".join(filter(None, (scope(state), state.name)))

    def import_state(self, state: N, import_id: str) -> None:
        state.name = import_id
        try:
            if isinstance(state, ObjectModel):
                state.namespace, _, state.name = import_id.partition("/")
                dns_label(state.namespace)
            dns_subdomain(state.name)
        except ProviderError:
            hint = f"Use {self.import_id_format}, in lower case."
            raise ProviderError(f"{import_id[:80]!r} is not an import id.", hint, code="invalid_import_id") from None

    def list_resources(self, ctx: Operation, where: LabelFilter) -> Iterator[ListResult]:
        namespace = getattr(where, "namespace", None)
        try:
            for live in self.kube(ctx).each(self.kind, namespace, where.labels):
                metadata = live["metadata"]
                owned = any(each.get("controller") for each in metadata.get("ownerReferences", ()))
                if where.matches_name(metadata["name"]) and not owned and "deletionTimestamp" not in metadata:
                    self._listed = live
                    identity = {key: metadata[key] for key in ("namespace", "name") if key in metadata}
                    yield ListResult(identity, "/".join(identity.values()))
        except (
            KindNotSupportedError
        ) as error:  # after an error, the CLI would drop the results of the query's other lists
            ctx.warn(f"There is no {self.kind.name} to list: {error.api_message}", code="crd_missing")
        except ApiError as error:
            if error.status == 403 and isinstance(where, NamespaceFilter) and not namespace:
                error.detail = f"To list only one namespace, set `namespace`. {error.detail}".strip()
            raise

    def find_missing(self, ctx: Context[N], wanted: list[tuple[Kind, str]], namespace: str | None) -> list[str]:
        """Name the objects that are neither planned nor in the cluster. Return [] if the cluster cannot be asked."""
        kube = self.kube(ctx, best_effort=True)
        with contextlib.suppress(ProviderError, UnknownValueError):
            return [
                kind.label(namespace, name)
                for kind, name in dict.fromkeys(wanted)
                if (kind, namespace, name) not in self.api.get(PlannedObjects) and not kube.find(kind, namespace, name)
            ]
        return []

    def _wait_until_deleted(self, ctx: Context[N], old: N, live: Object) -> None:
        try:
            ctx.wait_until_gone(self._label(old), lambda: live.update(self._get(ctx, old)))
        except (OperationTimeoutError, Cancelled) as error:
            with ctx.cleanup(5):
                cause = self.explain_finalizers(ctx, live)
            failure = as_provider_error(error)
            detail = f"{cause} It is marked for deletion, and disappears once its finalizers are removed."
            raise ProviderError(failure.summary, detail, code=failure.code) from error

    def _get(self, ctx: Context[N], state: N, *, best_effort: bool = False) -> Object:
        live = self._listed or self.kube(ctx, best_effort=best_effort).get_managed(self.kind, scope(state), state.name)
        self.verify_ownership(state, ids=(live["metadata"]["uid"],))
        if not (state.uid or ctx.importing):
            ctx.verify_pending_request(self.import_id(state), lambda request: _was_created_with(request.token, live))
        return live

    def _differs_by_defaults(self, ctx: Context[N], stored: N, live: Object) -> bool:
        """Return whether a default or a webhook caused the difference: writing the stored content changes nothing."""
        try:
            again = self.kube(ctx).replace(self.kind, scope(stored), self._merged(live, stored), dry_run=True)
        except ApiError as error:
            log.info("no dry run: %s", error.summary)
            return False
        return all(again.get(key) == live.get(key) for key in self.expand(stored))

    def _post(self, ctx: Context[N], new: N, *, dry_run: bool = False) -> Object:
        metadata = {"name": new.name} | {name: getattr(new, name) or {} for name in _METADATA}

        def post(kind: Kind) -> Object:
            body = self.convert_to_version({"apiVersion": kind.api_version, "metadata": metadata} | self.expand(new))
            kube = self.kube(ctx, best_effort=dry_run)
            return kube.create(kind, scope(new), body, dry_run=dry_run, manager=_manager(ctx.idempotency_token))

        return with_supported_version(self.kind, post)

    def _merged(self, live: Object, model: N) -> Object:
        return self.convert_to_version(self.merge(live, model))

    def _put(self, ctx: Context[N], old: N, new: N, *, dry_run: bool = False) -> Object:
        """Update with a PUT, since an apply patch would leave the fields that others have added."""
        live = self._get(ctx, old, best_effort=dry_run)
        metadata = live["metadata"]
        for name in _METADATA:
            unmanaged = {k: v for k, v in metadata.get(name, {}).items() if k not in (getattr(old, name) or ())}
            metadata[name] = unmanaged | (getattr(new, name) or {})
        return self.kube(ctx, best_effort=dry_run).replace(
            self.kind, scope(new), self._merged(live, new), dry_run=dry_run
        )

    def _label(self, model: N) -> str:
        return self.kind.label(scope(model), model.name)


class ClusterObjectResource(ObjectResource[N]):
    import_id_format = "NAME"
    identity = IdentitySchema("name")
    list_config = LabelFilter


def _manager(token: str) -> str:
    """Return a field manager that identifies one request. The server records it, so no label is needed for that."""
    return f"muster-{token[:16]}"


def _was_created_with(token: str, live: Object) -> bool:
    return any(each["manager"] == _manager(token) for each in live["metadata"].get("managedFields", []))
