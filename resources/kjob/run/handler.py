"""Implements muster_kjob_run: creates a run's Kubernetes objects, reads its status, and cancels or deletes it."""

import contextlib
import functools
import os
import time
from collections.abc import Hashable
from typing import Any

from resources.clients import Clients
from resources.clients.kube import (
    CONFIG_MAP,
    JOB,
    POD,
    SECRET,
    SERVICE,
    ConflictError,
    Kind,
    KindNotSupportedError,
    Kube,
    Object,
)
from resources.common.kube.metadata import KubernetesResource
from resources.common.runs.handler import RunResource, starts
from resources.common.runs.marks import Mark, is_markable
from resources.common.runs.model import Phase, RunStatus
from resources.kjob.run import build, deadline, permissions, queues, status, values
from resources.kjob.run.inspector import LOG_CHARACTERS, RunInspector
from resources.kjob.run.model import IN_PLACE, MARK_LABEL, REQUEST_ANNOTATION, TTL_ANNOTATION, KjobRun
from resources.kjob.run.monitor import RunMonitor
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.script_lint import ScriptLint
from tfplugin import (
    ApiError,
    Context,
    NotFoundError,
    Plan,
    ProviderError,
    RetryableError,
    UnconfirmedRequestError,
    UniqueIds,
)

CRD_SECONDS = 10
"""How long to retry a missing kind, in case its CRD has only just been installed."""
MIN_TTL_SECONDS = 300
"""The minimum TTL of a finished Job until the apply has seen its result."""
MARKED_TTL_SECONDS = 7 * 86400
"""The minimum TTL of a marked Job. After a killed apply, the Job is the only proof that the work was done."""

FIRST_JOB_ID, JOB_IDS = 10_000_000, 50_000_000
"""Job ids have eight digits, and are within Slurm's own range."""

_CHILDREN = {"ConfigMap": CONFIG_MAP, "Secret": SECRET, "Service": SERVICE}
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
"""The alphabet of the API server's generated names, which cannot spell a word."""


class _PossiblyTaintedScripts:
    """The scripts of stored runs that may be tainted.

    The CLI plans the replacement of a tainted run even before a destroy, so refusing its script would block the
    destroy.
    """

    def __init__(self, clients: Clients) -> None:
        self.scripts: set[str | None] = set()


class KjobRunResource(RunResource[KjobRun], KubernetesResource[KjobRun]):
    import_id_format = None
    mark_permissions = "`list` and `patch` on the run's kind: jobs, pods, rayjobs or rayclusters"

    _template_ttl: int | None = None
    _resumed = False
    """Whether this update resumes the wait of an interrupted apply."""
    _deleted_externally = False
    """Whether this delete is for a run that someone else deleted before it had finished."""

    def __init__(self, api: Clients) -> None:
        super().__init__(api)
        self._monitor = RunMonitor()

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        """Move the job's output from `status_reason`, which plans print, to `logs`, which they hide."""
        super().upgrade_state(stored, version)
        reason, output = status.split_stored_reason(stored.get("status_reason") or "")
        if output:
            stored["status_reason"], stored["logs"] = reason, "\n".join(filter(None, (stored.get("logs"), output)))

    def unique_ids(self, state: KjobRun) -> UniqueIds:
        return state.uid, state.request_id

    def stored_outcome(self, state: KjobRun) -> Phase | None:
        if state.status in ("Failed", "Stopping"):
            return "failed"
        return "succeeded" if state.status == "Succeeded" else None

    def is_short_lived(self, state: KjobRun) -> bool:
        return state.status == "Deleted" or super().is_short_lived(state)

    def time_limit(self, state: KjobRun) -> int:
        return Allocation(state).seconds if state.mode == "Slurm" else values.time_limit(state.time or "0")

    def on_state_loaded(self, state: KjobRun) -> None:
        super().on_state_loaded(state)
        if state.interrupted or state.status in (None, "Failed", "Stopping", "Deleted"):
            self.api.get(_PossiblyTaintedScripts).scripts.add(state.script)

    def validate_plan(self, ctx: Context[KjobRun], plan: Plan[KjobRun]) -> None:
        """Lint the script of a Slurm run that is about to start. A run that has already started is never checked."""
        try:
            if starts(plan) and plan.new.mode == "Slurm":
                for warning in ScriptLint(plan.new, Allocation(plan.new)).warnings:
                    ctx.warn(warning.summary, warning.detail, code=warning.code, at="script")
            super().validate_plan(ctx, plan)
        except ProviderError as error:
            if plan.old or ctx.stateless or plan.new.script not in self.api.get(_PossiblyTaintedScripts).scripts:
                raise
            ctx.warn(
                error.summary,
                f"An apply will not start this script again. {error.detail}",
                code=error.code,
                at=error.path,
            )

    def create(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        try:
            super().create(ctx, new)
        finally:
            if ctx.saved is not None and not (new.interrupted or is_markable(new.request_id)):
                self._restore_ttl(ctx, new)

    def update(self, ctx: Context[KjobRun], old: KjobRun, new: KjobRun) -> None:
        self._resumed = bool(old.interrupted)
        super().update(ctx, old, new)

    def delete(self, ctx: Context[KjobRun], old: KjobRun) -> None:
        self._deleted_externally = old.status == "Deleted"
        super().delete(ctx, old)

    def start(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        kind, (root, *children) = build.KINDS[new.mode], self._build_objects(ctx, new)
        new.name, new.kubernetes_cluster = root["metadata"]["name"], self.kube(ctx).identity()
        new.id = f"{new.namespace}/{new.name}"

        def send() -> Object:
            return ctx.retry(
                lambda: self._create_object(ctx, kind, new, root), on=KindNotSupportedError, seconds=CRD_SECONDS
            )

        try:
            created = ctx.send_once(new, send=send, find=lambda: self._find_owned(ctx, kind, new), unique=True)
        except UnconfirmedRequestError as error:
            new.id = "" if error.absent else new.id  # an id records that the run may have started
            raise
        new.uid = created["metadata"]["uid"]
        ctx.save(new)
        self._create_children(ctx, new, created, children)
        self._create_timer(ctx, new, created)

    def find_id(self, ctx: Context[KjobRun], state: KjobRun) -> str | None:
        return f"{state.namespace}/{state.name}" if self._find_owned(ctx, build.KINDS[state.mode], state) else None

    def resume(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        root = self._get_root(ctx, new)
        if new.mode == "Slurm" and new.status != "Running":
            with contextlib.suppress(ProviderError):  # they probably exist; if not, stuck_timeout cancels the run
                self._create_children(ctx, new, root, self._build_objects(ctx, new)[1:])
        if not root["metadata"].get("ownerReferences"):
            self._create_timer(ctx, new, root)

    def search_scope(self, new: KjobRun) -> Hashable:
        return new.namespace, build.KINDS[new.mode].name

    def list_marks(self, ctx: Context[KjobRun], new: KjobRun) -> list[Mark]:
        kube, marks = self.kube(ctx), []
        with contextlib.suppress(KindNotSupportedError):
            for found in kube.each(build.KINDS[new.mode], new.namespace, {MARK_LABEL: "true"}):
                if is_markable(request_id := _request_id(found)):
                    name, uid = found["metadata"]["name"], found["metadata"]["uid"]
                    marks.append({"request_id": request_id, "id": f"{new.namespace}/{name}", "name": name, "uid": uid})
        return marks

    def read_marked(self, ctx: Context[KjobRun], state: KjobRun) -> RunStatus:
        state.kubernetes_cluster = state.kubernetes_cluster or self.kube(ctx).identity()
        state.slurm_job_id = _job_id(state) if state.mode == "Slurm" else None
        return super().read_marked(ctx, state)

    def set_mark(self, ctx: Context[KjobRun], state: KjobRun, *, marked: bool) -> None:
        if state.uid and ctx.verb != "delete":  # a delete removes the mark along with the object
            patch: Object = {"metadata": {"uid": state.uid, "labels": {MARK_LABEL: "true" if marked else None}}}
            if self._template_ttl is not None:
                patch["spec"] = {"ttlSecondsAfterFinished": MARKED_TTL_SECONDS if marked else self._template_ttl}
            with contextlib.suppress(ConflictError):  # another object has this name now
                self.kube(ctx).patch(build.KINDS[state.mode], state.namespace, state.name, patch)

    def read_status(self, ctx: Context[KjobRun], state: KjobRun) -> RunStatus:
        try:
            root = self._get_root(ctx, state)
        except NotFoundError:
            state.interrupted, state.pending_reason = state.interrupted and state.status != "Stopping", None
            state.status = state.status if state.status in ("Succeeded", "Failed") else "Deleted"
            raise
        if ctx.verb == "read":
            state.uid = root["metadata"]["uid"]
            state.kubernetes_cluster = self.kube(ctx).identity_to_store(state.kubernetes_cluster)
        inspector = self._inspector(ctx, state)
        for field in IN_PLACE:
            live = root["metadata"].get(field, {})
            setattr(state, field, {key: live[key] for key in getattr(state, field) or () if key in live} or None)
        name, reason, output = self._monitor.status(inspector, state, root)
        phase, pending = status.PHASES.get(name, "live"), ""
        if phase in ("succeeded", "failed", "ready") and name != state.status:
            found = inspector.report(inspector.list_pods(root), failed=phase == "failed")
            found = self._monitor.crash if phase == "failed" and not found.log and self._monitor.crash.log else found
            state.logs = found.with_output(output).log or None
            causes = "; ".join(filter(None, (reason.rstrip("."), found.cause)))
            state.status_reason = (causes or None) if phase == "failed" else None
        elif phase == "live":
            waiting = bool((state.interrupted or self._resumed) and state.wait)
            pending = (
                reason
                if name == "Suspended"
                else self._monitor.find_pending_reason(inspector, state, root, waiting=waiting) or reason
            )
            if inspector.list_failed:  # if Ctrl-C caused that, its message must show the last real reason
                ctx.check_cancelled()
            if (
                waiting
                and (ctx.is_creating or self._resumed)
                and (stuck := self._monitor.find_stuck(ctx, inspector, state, root))
            ):
                return self._cancel_stuck(ctx, state, stuck)
            reason, state.status_reason = pending or name, None
        state.status, state.pending_reason = name, pending or None
        if phase != "failed":
            return RunStatus(phase, reason)
        if ctx.is_creating and deadline.outlives_deadline(root):
            _delete(self.kube(ctx), build.KINDS[state.mode], root["metadata"])
        log_tail = f"The end of its log:\n{state.logs}" if state.logs else "No log is available."
        return RunStatus(phase, state.status_reason or reason, log_tail)

    def cancel(self, ctx: Context[KjobRun], state: KjobRun) -> None:
        """Delete the run, which is the only way to cancel it. A run that has just finished is kept, for its result."""
        kind = build.KINDS[state.mode]
        changed = RetryableError(f"The run {state.id} changed while it was being cancelled.")
        with contextlib.suppress(NotFoundError):
            root = self._get_root(ctx, state)
            if status.from_root(root, cancelled=False).name in ("Succeeded", "Failed"):
                raise changed
            version = root["metadata"]["resourceVersion"]
            try:
                self.kube(ctx).delete(kind, state.namespace, state.name, version=version, foreground=kind != POD)
            except ConflictError:
                raise changed from None
        state.status = "Stopping"

    def update_run(self, ctx: Context[KjobRun], old: KjobRun, new: KjobRun) -> None:
        changes = {field: dict.fromkeys(getattr(old, field) or ()) | (getattr(new, field) or {}) for field in IN_PLACE}
        patch = {"metadata": changes | {"uid": self._get_root(ctx, old)["metadata"]["uid"]}}
        self.kube(ctx).patch(build.KINDS[old.mode], old.namespace, old.name, patch)

    def clean_up(self, ctx: Context[KjobRun], old: KjobRun) -> None:
        kube, kind = self.kube(ctx), build.KINDS[old.mode]
        children = _CHILDREN.values() if old.mode == "Slurm" else ()

        def delete_remaining() -> bool | None:
            """Delete what is left. With foreground deletion, an object stays until its Pods are gone."""
            left = [(each, self._find_child(ctx, each, old)) for each in children]
            with contextlib.suppress(NotFoundError):
                left.insert(0, (kind, self._get_root(ctx, old)))
            for each, found in left:
                if found:
                    _delete(kube, each, found["metadata"])
            return None if any(found for _, found in left) else True

        ctx.wait_until(f"the run {old.namespace}/{old.name} to be deleted", delete_remaining)
        inspector = self._inspector(ctx, old)
        for pod in inspector.list_orphans() if kind == JOB else ():
            _delete(kube, POD, pod["metadata"])
        if self._deleted_externally and (error := inspector.denied.get(POD)):
            cause = f"Cannot check whether the deleted run {old.id} has left Pods running: {error.api_message}"
            raise ProviderError(
                cause,
                "Grant `list` on pods. To continue without the check, remove the run from the state.",
                code="orphan_check_denied",
            )

    def _inspector(self, ctx: Context[KjobRun], state: KjobRun) -> RunInspector:
        return RunInspector(self.kube(ctx, best_effort=True), ctx, state)

    def _create_children(self, ctx: Context[KjobRun], new: KjobRun, created: Object, children: list[Object]) -> None:
        for child in reversed(children):  # no Pod starts without the ConfigMap, so that comes last
            child["metadata"]["ownerReferences"] = [_owner_reference(created)]
            ctx.retry(functools.partial(self._create_object, ctx, _CHILDREN[child["kind"]], new, child))

    def _create_timer(self, ctx: Context[KjobRun], new: KjobRun, created: Object) -> None:
        """Enforce a RayCluster's time limit with a timer Job, if Kueue does not enforce it."""
        if not (timer := deadline.build_timer_job(created, self.time_limit(new))):
            return
        timer["metadata"].update(
            ownerReferences=[_owner_reference(created)], annotations={REQUEST_ANNOTATION: new.request_id}
        )
        try:
            patch = deadline.owner_patch(created, ctx.retry(lambda: self._create_object(ctx, JOB, new, timer)))
            self.kube(ctx).patch(build.KINDS[new.mode], new.namespace, new.name, patch)
        except ApiError as error:
            hint = (
                "Without Kueue, muster enforces the time limit with an extra Job that has no Pods. Allow that "
                "Job, set localqueue, or remove time."
            )
            error.detail = f"{hint} {error.detail}".strip()
            raise

    def _cancel_stuck(self, ctx: Context[KjobRun], state: KjobRun, stuck: status.Blocker) -> RunStatus:
        """Cancel a run that cannot start. Kubernetes would retry forever, and keep the run's nodes reserved."""
        state.logs = (
            stuck.pod and self._inspector(ctx, state).tail(stuck.pod, stuck.container)[-LOG_CHARACTERS:]
        ) or None
        self.cancel(ctx, state)
        state.status, state.status_reason, state.pending_reason = "Failed", stuck.cause, None
        hint = "Correct the template." if stuck.permanent else "If the cause is temporary, raise stuck_timeout."
        hint = f"{stuck.hint} {hint}".lstrip()
        log_tail = f"\n\nThe end of its log:\n{state.logs}" if state.logs else ""
        return RunStatus("failed", stuck.cause, f"The run was cancelled. {hint}{log_tail}")

    def _build_objects(self, ctx: Context[KjobRun], new: KjobRun) -> list[Object]:
        """Check that the run can start, and return its objects. The first is the root, which owns the others."""
        kube = self.kube(ctx)

        def fetch(kind: Kind, name: str) -> Object:
            found = ctx.retry(
                lambda: kube.find(kind, new.namespace, name), on=KindNotSupportedError, seconds=CRD_SECONDS
            )
            if found is None:
                hint = "Create it first. If this configuration creates it, refer to it or list it in depends_on."
                raise ProviderError(
                    f"There is no {kind.label(new.namespace, name)}.", hint, code="missing_kjob_object", at="profile"
                )
            return found

        number = int(new.request_id or "0", 16)
        suffix = "".join(_LETTERS[number // len(_LETTERS) ** digit % len(_LETTERS)] for digit in range(5))
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        user = os.environ.get("USER") or os.environ.get("USERNAME", "")
        launch = build.LaunchValues(new.namespace, user, now, suffix, _job_id(new))
        objects = build.build(new, launch, fetch, functools.partial(queues.choose_local_queue, kube, new))
        meta, spec = objects[0]["metadata"], objects[0]["spec"]
        queues.check_priority(kube, new)
        permissions.require(ctx, kube, new, objects[0])
        if new.mode == "Slurm":
            new.slurm_job_id = launch.job_id
        deadline.set_deadline(objects[0], new.mode, self.time_limit(new))
        if ctx.stateless:  # no destroy will follow
            deadline.shut_down_after_job(objects[0])

        meta["name"] = build.name_of(new, suffix)  # chosen here, so that a repeated request creates no duplicate
        for field in IN_PLACE:
            meta.setdefault(field, {}).update(getattr(new, field) or {})
        for each in objects:
            each["metadata"].setdefault("annotations", {})[REQUEST_ANNOTATION] = new.request_id
        min_ttl = MIN_TTL_SECONDS
        if is_markable(new.request_id):
            meta["labels"][MARK_LABEL], min_ttl = "true", MARKED_TTL_SECONDS
        if build.KINDS[new.mode] == JOB and spec.get("ttlSecondsAfterFinished", min_ttl) < min_ttl:
            self._template_ttl, spec["ttlSecondsAfterFinished"] = spec["ttlSecondsAfterFinished"], min_ttl
            meta["annotations"][TTL_ANNOTATION] = str(self._template_ttl)  # for the apply that takes the run over
        return objects

    def _restore_ttl(self, ctx: Context[KjobRun], state: KjobRun) -> None:
        """Restore the TTL of the Job's template. If that fails, the Job is only deleted a few minutes late."""
        if self._template_ttl is not None:
            patch = {"metadata": {"uid": state.uid}, "spec": {"ttlSecondsAfterFinished": self._template_ttl}}
            with ctx.cleanup(5), contextlib.suppress(ProviderError):
                self.kube(ctx).patch(JOB, state.namespace, state.name, patch)

    def _create_object(self, ctx: Context[KjobRun], kind: Kind, state: KjobRun, body: Object) -> Object:
        """Create the object, or return it if an earlier request of this run has created it."""
        try:
            return self.kube(ctx).create(kind, state.namespace, body)
        except ConflictError as error:
            if error.api_code != "AlreadyExists":  # a quota was being updated
                raise RetryableError(error.summary) from error
            if found := self._find_owned(ctx, kind, state, body["metadata"]["name"]):
                return found
            raise ProviderError(
                error.summary,
                "That object does not belong to this run. Apply again to get another name.",
                code="name_conflict",
            ) from None

    def _get_root(self, ctx: Context[KjobRun], state: KjobRun) -> Object:
        root = self.kube(ctx).get_managed(build.KINDS[state.mode], state.namespace, state.name)
        self.verify_ownership(state, ids=(root["metadata"]["uid"], _request_id(root)))
        if (ttl := root["metadata"].get("annotations", {}).get(TTL_ANNOTATION, "")).isdecimal():
            self._template_ttl = int(ttl)
        return root

    def _find_owned(self, ctx: Context[KjobRun], kind: Kind, state: KjobRun, name: str = "") -> Object | None:
        """Return the object of this kind and name, by default the run's name, if it belongs to this run."""
        with contextlib.suppress(NotFoundError, KindNotSupportedError):
            found = self.kube(ctx).get(kind, state.namespace, name or state.name)
            owners = [each["uid"] for each in found["metadata"].get("ownerReferences", [])]
            if _request_id(found) == state.request_id or state.uid in owners:
                return found
        return None

    def _find_child(self, ctx: Context[KjobRun], kind: Kind, state: KjobRun) -> Object | None:
        """Return the run's ConfigMap or Service, or None. One that may not be read is deleted with its owner anyway."""
        try:
            return self._find_owned(ctx, kind, state)
        except ApiError as error:
            if error.status != 403:
                raise
            return None


def _owner_reference(created: Object) -> Object:
    return {key: created[key] for key in ("apiVersion", "kind")} | {
        key: created["metadata"][key] for key in ("name", "uid")
    }


def _job_id(run: KjobRun) -> int:
    return FIRST_JOB_ID + (int(run.request_id or "0", 16) >> 64) % JOB_IDS


def _request_id(found: Object) -> str | None:
    mark: str | None = found["metadata"].get("annotations", {}).get(REQUEST_ANNOTATION)
    return mark


def _delete(kube: Kube, kind: Kind, meta: Object) -> None:
    if not meta.get("deletionTimestamp"):
        owns_pods = kind not in (POD, *_CHILDREN.values())
        with contextlib.suppress(NotFoundError, ConflictError):
            kube.delete(kind, meta["namespace"], meta["name"], uid=meta["uid"], foreground=owns_pods)
