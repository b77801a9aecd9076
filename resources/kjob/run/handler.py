"""Implements muster_kjob_run: creates a run's Kubernetes objects, reads its status, and cancels or deletes it."""

import contextlib
from collections.abc import Hashable
from typing import Any

from resources.clients import Clients
from resources.clients.kube import (
    CONFIG_MAP,
    JOB,
    POD,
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
from resources.kjob.run import build, deadline, launcher, pod_resources, status, values
from resources.kjob.run.inspector import RunInspector
from resources.kjob.run.launcher import MARKED_TTL_SECONDS, Launcher, find_owned, request_id_of
from resources.kjob.run.model import IN_PLACE, MARK_LABEL, RESOURCES_ANNOTATION, TTL_ANNOTATION, KjobRun
from resources.kjob.run.monitor import RunMonitor
from resources.kjob.run.preview import ResourcesPreview
from resources.kjob.run.reporter import LOG_CHARACTERS, RunReporter
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.script_lint import ScriptLint
from resources.kjob.run.stranded import StrandedPods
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
        self._monitor, self._reporter, self._stranded = RunMonitor(), RunReporter(), StrandedPods()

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

    def modify_plan(self, ctx: Context[KjobRun], plan: Plan[KjobRun]) -> None:
        if not (plan.old or ctx.stateless) and (sizes := self.api.get(ResourcesPreview).compute(ctx, plan.new)):
            plan.new.pod_resources = sizes
        super().modify_plan(ctx, plan)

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
        launcher.mask_env(new)
        try:
            super().create(ctx, new)
        finally:
            if ctx.saved is not None and not (new.interrupted or is_markable(new.request_id)):
                self._restore_ttl(ctx, new)

    def update(self, ctx: Context[KjobRun], old: KjobRun, new: KjobRun) -> None:
        launcher.mask_env(new)
        self._resumed = bool(old.interrupted)
        super().update(ctx, old, new)

    def delete(self, ctx: Context[KjobRun], old: KjobRun) -> None:
        launcher.mask_env(old)
        self._deleted_externally = old.status == "Deleted"
        super().delete(ctx, old)

    def start(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        kube, kind = self.kube(ctx), build.KINDS[new.mode]
        launch = Launcher(kube, ctx, new)
        root, *children = launch.prepare(self.time_limit(new))
        new.name, new.kubernetes_cluster = root["metadata"]["name"], kube.identity()
        new.id = f"{new.namespace}/{new.name}"
        new.slurm_job_id = launcher.slurm_job_id(new) if new.mode == "Slurm" else None
        self._read_annotations(ctx, new, root)
        try:
            created = ctx.send_once(
                new, send=lambda: launch.create_root(root), find=lambda: find_owned(kube, kind, new), unique=True
            )
        except UnconfirmedRequestError as error:
            new.id = "" if error.absent else new.id  # an id records that the run may have started
            raise
        new.uid = created["metadata"]["uid"]
        ctx.save(new)
        _warn_if_resized(ctx, new, root)
        launch.create_children(created, children)
        launch.create_timer(created, self.time_limit(new))

    def find_id(self, ctx: Context[KjobRun], state: KjobRun) -> str | None:
        return f"{state.namespace}/{state.name}" if find_owned(self.kube(ctx), build.KINDS[state.mode], state) else None

    def resume(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        root, launch = self._get_root(ctx, new), Launcher(self.kube(ctx), ctx, new, resuming=True)
        if new.mode == "Slurm" and new.status != "Running":
            with contextlib.suppress(ProviderError):  # they probably exist; if not, stuck_timeout cancels the run
                launch.create_children(root, launch.prepare(self.time_limit(new))[1:])
        if not root["metadata"].get("ownerReferences"):
            launch.create_timer(root, self.time_limit(new))

    def search_scope(self, new: KjobRun) -> Hashable:
        return new.namespace, build.KINDS[new.mode].name

    def list_marks(self, ctx: Context[KjobRun], new: KjobRun) -> list[Mark]:
        kube, marks = self.kube(ctx), []
        with contextlib.suppress(KindNotSupportedError):
            for found in kube.each(build.KINDS[new.mode], new.namespace, {MARK_LABEL: "true"}):
                if is_markable(request_id := request_id_of(found)):
                    name, uid = found["metadata"]["name"], found["metadata"]["uid"]
                    marks.append({"request_id": request_id, "id": f"{new.namespace}/{name}", "name": name, "uid": uid})
        return marks

    def read_marked(self, ctx: Context[KjobRun], state: KjobRun) -> RunStatus:
        state.kubernetes_cluster = state.kubernetes_cluster or self.kube(ctx).identity()
        state.slurm_job_id = launcher.slurm_job_id(state) if state.mode == "Slurm" else None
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
        found, hint = self._monitor.status(inspector, state, root), ""
        if found.name == "Succeeded" and state.status == "Failed":  # its Pods showed an OOM kill, and may be gone now
            found = found._replace(name="Failed")
        if found.name not in status.PHASES:
            return self._read_live(ctx, inspector, state, root, found)
        if found.name not in ("Stopping", state.status):
            report = (
                self._reporter.failure(inspector, state, root, self._stranded.deleted)
                if found.name == "Failed"
                else self._reporter.success(inspector, state, root)
            ).with_output(found.output)
            found, hint = found._replace(name="Failed") if report.cause else found, report.hint
            causes = "; ".join(filter(None, (found.reason.rstrip("."), report.cause)))
            state.logs, state.status_reason = report.log or None, (causes or None) if found.name == "Failed" else None
        state.status, state.pending_reason = found.name, None
        if found.name != "Failed":
            return RunStatus(status.PHASES[found.name], found.reason)
        if ctx.is_creating and deadline.outlives_deadline(root):
            _delete(self.kube(ctx), build.KINDS[state.mode], root["metadata"])
        log_tail = f"The end of its log:\n{state.logs}" if state.logs else "No log is available."
        return RunStatus(
            "failed",
            state.status_reason or found.reason,
            hint if hint and not state.logs else f"{hint} {log_tail}".lstrip(),
        )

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
        # A Secret may not be read, and goes with its Job.
        children = (CONFIG_MAP, SERVICE) if old.mode == "Slurm" else ()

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

    def _read_live(
        self, ctx: Context[KjobRun], inspector: RunInspector, state: KjobRun, root: Object, found: status.Status
    ) -> RunStatus:
        """Find out what an unfinished run waits for. If an apply waits for it and it is stuck, cancel it."""
        pending = found.reason
        if found.name != "Suspended":
            pending = self._monitor.find_pending_reason(inspector, state, root) or pending
        waiting = state.wait and (self._resumed or (state.interrupted and ctx.is_creating))
        if waiting:
            self._reporter.observe(inspector, state, root)
            self._stranded.delete_overdue(inspector, root, self._reporter.layout_of(state, root))
        if inspector.list_failed:  # if Ctrl-C caused that, its message must show the last real reason
            ctx.check_cancelled()
        if waiting and (stuck := self._monitor.find_stuck(ctx, inspector, state, root)):
            return self._cancel_stuck(ctx, state, stuck)
        state.status, state.status_reason, state.pending_reason = found.name, None, pending or None
        return RunStatus("live", pending or found.name)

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

    def _restore_ttl(self, ctx: Context[KjobRun], state: KjobRun) -> None:
        """Restore the TTL of the Job's template. If that fails, the Job is only deleted a few minutes late."""
        if self._template_ttl is not None:
            patch = {"metadata": {"uid": state.uid}, "spec": {"ttlSecondsAfterFinished": self._template_ttl}}
            with ctx.cleanup(5), contextlib.suppress(ProviderError):
                self.kube(ctx).patch(JOB, state.namespace, state.name, patch)

    def _get_root(self, ctx: Context[KjobRun], state: KjobRun) -> Object:
        root = self.kube(ctx).get_managed(build.KINDS[state.mode], state.namespace, state.name)
        self.verify_ownership(state, ids=(root["metadata"]["uid"], request_id_of(root)))
        self._read_annotations(ctx, state, root)
        return root

    def _read_annotations(self, ctx: Context[KjobRun], state: KjobRun, root: Object) -> None:
        """Take what the launch has noted on the root. An apply must keep the `pod_resources` that it has planned."""
        noted = root["metadata"].get("annotations", {})
        if (ttl := noted.get(TTL_ANNOTATION, "")).isdecimal():
            self._template_ttl = int(ttl)
        if ctx.verb == "read" or (ctx.is_creating and state.pod_resources is None):
            state.pod_resources = pod_resources.parse(noted.get(RESOURCES_ANNOTATION, "")) or state.pod_resources

    def _find_child(self, ctx: Context[KjobRun], kind: Kind, state: KjobRun) -> Object | None:
        """Return the run's ConfigMap or Service, or None. One that may not be read is deleted with its owner anyway."""
        try:
            return find_owned(self.kube(ctx), kind, state)
        except ApiError as error:
            if error.status != 403:
                raise
            return None


def _warn_if_resized(ctx: Context[KjobRun], run: KjobRun, root: Object) -> None:
    if run.pod_resources is not None and run.pod_resources != (actual := pod_resources.by_role(root)):
        ctx.warn(
            f"The Pods of the run {run.id} get other resources than planned: its template has changed since the plan.",
            f"Planned: {pod_resources.describe(run.pod_resources)}.\nNow: {pod_resources.describe(actual)}.\n"
            "The next refresh corrects pod_resources. If this configuration changes the template, refer to it or "
            "list it in depends_on.",
            code="pod_resources_changed",
        )


def _delete(kube: Kube, kind: Kind, meta: Object) -> None:
    if not meta.get("deletionTimestamp"):
        owns_pods = kind not in (POD, CONFIG_MAP, SERVICE)
        with contextlib.suppress(NotFoundError, ConflictError):
            kube.delete(kind, meta["namespace"], meta["name"], uid=meta["uid"], foreground=owns_pods)
