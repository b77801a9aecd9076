"""muster_kjob_run against the cluster."""

import contextlib
import functools
import os
import time
from collections.abc import Hashable
from typing import Any

from resources.clients import Clients
from resources.clients.kube import CONFIG_MAP, JOB, POD, SERVICE, Conflict, Kind, Kube, NoSuchKind, Object
from resources.common.kube.metadata import KubernetesResource
from resources.common.runs.handler import RunResource, starts
from resources.common.runs.marks import Mark, is_markable
from resources.common.runs.model import Phase, RunStatus
from resources.kjob.run import build, deadline, queues, rights, status, values
from resources.kjob.run.model import IN_PLACE, MARK_LABEL, REQUEST_ANNOTATION, TTL_ANNOTATION, KjobRun
from resources.kjob.run.pods import LOG_CHARACTERS, Pods
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.verdict import Verdict
from resources.kjob.run.waiting import Watch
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
"""For how long a kind may be missing, because its CRD has only just been installed."""
HOLD_SECONDS = 300
"""The least time for which a finished Job is kept while the apply has yet to see it."""
UNRECORDED_HOLD_SECONDS = 7 * 86400
"""The same for a marked Job: after a killed apply, it is the only proof that the work was done."""

FIRST_JOB_ID, JOB_IDS = 10_000_000, 50_000_000
"""Eight digits, and within Slurm's own range."""

_CHILDREN = {"ConfigMap": CONFIG_MAP, "Service": SERVICE}
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
"""Those of the API server's own names, which spell no word."""


class _MaybeTainted:
    """The host plans the replacement of a tainted run even before a destroy, which a refusal would block."""

    def __init__(self, clients: Clients) -> None:
        self.scripts: set[str | None] = set()


class KjobRunResource(RunResource[KjobRun], KubernetesResource[KjobRun]):
    import_id_format = None
    mark_permissions = "`list` and `patch` on the run's kind: jobs, pods, rayjobs or rayclusters"

    _short_ttl: int | None = None
    _resumed = False
    """This update takes up the wait of an interrupted apply."""
    _vanished = False
    """This delete is of a run that someone else deleted before it had ended."""

    def __init__(self, api: Clients) -> None:
        super().__init__(api)
        self._watch = Watch()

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
            self.api.get(_MaybeTainted).scripts.add(state.script)

    def validate_plan(self, ctx: Context[KjobRun], plan: Plan[KjobRun]) -> None:
        """A stored run is never judged: what it does, it has done."""
        try:
            if starts(plan) and plan.new.mode == "Slurm":
                for notice in Verdict(plan.new, Allocation(plan.new)).notices:
                    ctx.warn(*notice, at="script")
            super().validate_plan(ctx, plan)
        except ProviderError as refusal:
            if plan.old or ctx.stateless or plan.new.script not in self.api.get(_MaybeTainted).scripts:
                raise
            ctx.warn(refusal.summary, f"An apply will not start this script again. {refusal.detail}", at=refusal.path)

    def create(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        try:
            super().create(ctx, new)
        finally:
            if ctx.saved is not None and not (new.interrupted or is_markable(new.request_id)):
                self._release(ctx, new)

    def update(self, ctx: Context[KjobRun], old: KjobRun, new: KjobRun) -> None:
        self._resumed = bool(old.interrupted)
        super().update(ctx, old, new)

    def delete(self, ctx: Context[KjobRun], old: KjobRun) -> None:
        self._vanished = old.status == "Deleted"
        super().delete(ctx, old)

    def start(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        kind, (root, *children) = build.KINDS[new.mode], self._build(ctx, new)
        new.name, new.kubernetes_cluster = root["metadata"]["name"], self.kube(ctx).identity()
        new.id = f"{new.namespace}/{new.name}"

        def send() -> Object:
            return ctx.retry(lambda: self._make(ctx, kind, new, root), on=NoSuchKind, seconds=CRD_SECONDS)

        try:
            made = ctx.send_once(new, send=send, find=lambda: self._marked(ctx, kind, new), unique=True)
        except UnconfirmedRequestError as error:
            new.id = "" if error.absent else new.id  # with an id, a run that is not found later may have run
            raise
        new.uid = made["metadata"]["uid"]
        ctx.save(new)
        self._make_children(ctx, new, made, children)
        self._arm(ctx, new, made)

    def find_id(self, ctx: Context[KjobRun], state: KjobRun) -> str | None:
        return f"{state.namespace}/{state.name}" if self._marked(ctx, build.KINDS[state.mode], state) else None

    def resume(self, ctx: Context[KjobRun], new: KjobRun) -> None:
        root = self._root(ctx, new)
        if new.mode == "Slurm" and new.status != "Running":
            with contextlib.suppress(ProviderError):  # they may well exist; if not, stuck_timeout ends the run
                self._make_children(ctx, new, root, self._build(ctx, new)[1:])
        if not root["metadata"].get("ownerReferences"):
            self._arm(ctx, new, root)

    def search_scope(self, new: KjobRun) -> Hashable:
        return new.namespace, build.KINDS[new.mode].name

    def list_marks(self, ctx: Context[KjobRun], new: KjobRun) -> list[Mark]:
        kube, marks = self.kube(ctx), []
        with contextlib.suppress(NoSuchKind):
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
        if state.uid and ctx.verb != "delete":  # which deletes the object, and the mark with it
            patch: Object = {"metadata": {"uid": state.uid, "labels": {MARK_LABEL: "true" if marked else None}}}
            if self._short_ttl is not None:
                patch["spec"] = {"ttlSecondsAfterFinished": UNRECORDED_HOLD_SECONDS if marked else self._short_ttl}
            with contextlib.suppress(Conflict):  # the name is another object's now
                self.kube(ctx).patch(build.KINDS[state.mode], state.namespace, state.name, patch)

    def read_status(self, ctx: Context[KjobRun], state: KjobRun) -> RunStatus:
        try:
            root = self._root(ctx, state)
        except NotFoundError:
            state.interrupted, state.pending_reason = state.interrupted and state.status != "Stopping", None
            state.status = state.status if state.status in ("Succeeded", "Failed") else "Deleted"
            raise
        if ctx.verb == "read":
            state.uid = root["metadata"]["uid"]
            state.kubernetes_cluster = self.kube(ctx).confirmed(state.kubernetes_cluster)
        view = self._pods(ctx, state)
        for field in IN_PLACE:
            held = root["metadata"].get(field, {})
            setattr(state, field, {key: held[key] for key in getattr(state, field) or () if key in held} or None)
        word, reason, output = self._watch.status(view, state, root)
        phase, pending = status.PHASES.get(word, "live"), ""
        if phase in ("succeeded", "failed", "ready") and word != state.status:
            found = view.evidence(view.of(root), failed=phase == "failed")
            found = self._watch.crash if phase == "failed" and not found.log and self._watch.crash.log else found
            state.logs = found.with_output(output).log or None
            causes = "; ".join(filter(None, (reason.rstrip("."), found.cause)))
            state.status_reason = (causes or None) if phase == "failed" else None
        elif phase == "live":
            waiting = bool((state.interrupted or self._resumed) and state.wait)
            pending = (
                reason if word == "Suspended" else self._watch.survey(view, state, root, waiting=waiting) or reason
            )
            if view.blind:  # perhaps through Ctrl-C, whose message must keep the last real reason
                ctx.check_cancelled()
            if waiting and (ctx.is_creating or self._resumed) and (stuck := self._watch.stuck(ctx, view, state, root)):
                return self._cancel_stuck(ctx, state, stuck)
            reason, state.status_reason = pending or word, None
        state.status, state.pending_reason = word, pending or None
        if phase != "failed":
            return RunStatus(phase, reason)
        if ctx.is_creating and deadline.outlives(root):
            _delete(self.kube(ctx), build.KINDS[state.mode], root["metadata"])
        ending = f"The end of its log:\n{state.logs}" if state.logs else "No log is available."
        return RunStatus(phase, state.status_reason or reason, ending)

    def cancel(self, ctx: Context[KjobRun], state: KjobRun) -> None:
        """Deleting is the only way to cancel, so it must not hit a run that has just ended: its outcome would go."""
        kind, again = (
            build.KINDS[state.mode],
            RetryableError(f"The run {state.id} changed while it was being cancelled."),
        )
        with contextlib.suppress(NotFoundError):
            root = self._root(ctx, state)
            if status.of(root, cancelled=False).word in ("Succeeded", "Failed"):
                raise again
            version = root["metadata"]["resourceVersion"]
            try:
                self.kube(ctx).delete(kind, state.namespace, state.name, version=version, foreground=kind != POD)
            except Conflict:
                raise again from None
        state.status = "Stopping"

    def update_run(self, ctx: Context[KjobRun], old: KjobRun, new: KjobRun) -> None:
        changes = {field: dict.fromkeys(getattr(old, field) or ()) | (getattr(new, field) or {}) for field in IN_PLACE}
        patch = {"metadata": changes | {"uid": self._root(ctx, old)["metadata"]["uid"]}}
        self.kube(ctx).patch(build.KINDS[old.mode], old.namespace, old.name, patch)

    def clean_up(self, ctx: Context[KjobRun], old: KjobRun) -> None:
        kube, kind = self.kube(ctx), build.KINDS[old.mode]
        children = _CHILDREN.values() if old.mode == "Slurm" else ()

        def gone() -> bool | None:
            """In the foreground, an object stays until its Pods have gone."""
            left = [(each, self._child(ctx, each, old)) for each in children]
            with contextlib.suppress(NotFoundError):
                left.insert(0, (kind, self._root(ctx, old)))
            for each, found in left:
                if found:
                    _delete(kube, each, found["metadata"])
            return None if any(found for _, found in left) else True

        ctx.wait_until(f"the run {old.namespace}/{old.name} to go", gone)
        view = self._pods(ctx, old)
        for pod in view.orphans() if kind == JOB else ():
            _delete(kube, POD, pod["metadata"])
        if self._vanished and (error := view.denied.get(POD)):
            cause = f"Cannot check whether the deleted run {old.id} has left Pods running: {error.api_message}"
            raise ProviderError(
                cause, "Grant `list` on pods. To go ahead without the check, remove the run from the state."
            )

    def _pods(self, ctx: Context[KjobRun], state: KjobRun) -> Pods:
        return Pods(self.kube(ctx, best_effort=True), ctx, state)

    def _make_children(self, ctx: Context[KjobRun], new: KjobRun, made: Object, children: list[Object]) -> None:
        for child in reversed(children):  # no Pod starts without the ConfigMap, so that comes last
            child["metadata"]["ownerReferences"] = [_as_owner(made)]
            ctx.retry(functools.partial(self._make, ctx, _CHILDREN[child["kind"]], new, child))

    def _arm(self, ctx: Context[KjobRun], new: KjobRun, made: Object) -> None:
        if not (timer := deadline.timer(made, self.time_limit(new))):
            return
        timer["metadata"].update(ownerReferences=[_as_owner(made)], annotations={REQUEST_ANNOTATION: new.request_id})
        try:
            patch = deadline.owned_by(made, ctx.retry(lambda: self._make(ctx, JOB, new, timer)))
            self.kube(ctx).patch(build.KINDS[new.mode], new.namespace, new.name, patch)
        except ApiError as error:
            hint = "Without Kueue, a Job that has no Pods enforces time. Allow it, set localqueue, or remove time."
            error.detail = f"{hint} {error.detail}".strip()
            raise

    def _cancel_stuck(self, ctx: Context[KjobRun], state: KjobRun, stuck: status.Blockage) -> RunStatus:
        """Kubernetes would try for ever, and hold the run's nodes meanwhile."""
        state.logs = (stuck.pod and self._pods(ctx, state).tail(stuck.pod, stuck.container)[-LOG_CHARACTERS:]) or None
        self.cancel(ctx, state)
        state.status, state.status_reason, state.pending_reason = "Failed", stuck.cause, None
        hint = "Correct the template." if stuck.final else "If this passes by itself, raise stuck_timeout."
        hint = f"{stuck.advice} {hint}".lstrip()
        ending = f"\n\nThe end of its log:\n{state.logs}" if state.logs else ""
        return RunStatus("failed", stuck.cause, f"The run was cancelled. {hint}{ending}")

    def _build(self, ctx: Context[KjobRun], new: KjobRun) -> list[Object]:
        kube = self.kube(ctx)

        def fetch(kind: Kind, name: str) -> Object:
            found = ctx.retry(lambda: kube.find(kind, new.namespace, name), on=NoSuchKind, seconds=CRD_SECONDS)
            if found is None:
                hint = "Create it first. If this configuration does, refer to it or name it in depends_on."
                raise ProviderError(f"There is no {kind.label(new.namespace, name)}.", hint, at="profile")
            return found

        number = int(new.request_id or "0", 16)
        suffix = "".join(_LETTERS[number // len(_LETTERS) ** place % len(_LETTERS)] for place in range(5))
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        user = os.environ.get("USER") or os.environ.get("USERNAME", "")
        launch = build.Launch(new.namespace, user, now, suffix, _job_id(new))
        objects = build.build(new, launch, fetch, functools.partial(queues.choose, kube, new))
        meta, spec = objects[0]["metadata"], objects[0]["spec"]
        queues.check_priority(kube, new)
        rights.require(ctx, kube, new, objects[0])
        if new.mode == "Slurm":
            new.slurm_job_id = launch.job_id
        deadline.impose(objects[0], new.mode, self.time_limit(new))
        if ctx.stateless:  # no destroy will follow
            deadline.shut_down_after(objects[0])

        meta["name"] = build.name_of(new, suffix)  # chosen here, so that a repeated request makes nothing
        for field in IN_PLACE:
            meta.setdefault(field, {}).update(getattr(new, field) or {})
        for each in objects:
            each["metadata"].setdefault("annotations", {})[REQUEST_ANNOTATION] = new.request_id
        hold = HOLD_SECONDS
        if is_markable(new.request_id):
            meta["labels"][MARK_LABEL], hold = "true", UNRECORDED_HOLD_SECONDS
        if build.KINDS[new.mode] == JOB and spec.get("ttlSecondsAfterFinished", hold) < hold:
            self._short_ttl, spec["ttlSecondsAfterFinished"] = spec["ttlSecondsAfterFinished"], hold
            meta["annotations"][TTL_ANNOTATION] = str(self._short_ttl)  # for the apply that takes the run over
        return objects

    def _release(self, ctx: Context[KjobRun], state: KjobRun) -> None:
        """Give the Job its template's time to live. If that fails, it goes a few minutes late."""
        if self._short_ttl is not None:
            patch = {"metadata": {"uid": state.uid}, "spec": {"ttlSecondsAfterFinished": self._short_ttl}}
            with ctx.cleanup(5), contextlib.suppress(ProviderError):
                self.kube(ctx).patch(JOB, state.namespace, state.name, patch)

    def _make(self, ctx: Context[KjobRun], kind: Kind, state: KjobRun, body: Object) -> Object:
        try:
            return self.kube(ctx).create(kind, state.namespace, body)
        except Conflict as error:
            if error.api_code != "AlreadyExists":  # a quota was being updated
                raise RetryableError(error.summary) from error
            if found := self._marked(ctx, kind, state, body["metadata"]["name"]):
                return found
            raise ProviderError(
                error.summary, "It is not this run's. Apply again, which chooses another name."
            ) from None

    def _root(self, ctx: Context[KjobRun], state: KjobRun) -> Object:
        root = self.kube(ctx).stored(build.KINDS[state.mode], state.namespace, state.name)
        self.verify_ownership(state, ids=(root["metadata"]["uid"], _request_id(root)))
        if (ttl := root["metadata"].get("annotations", {}).get(TTL_ANNOTATION, "")).isdecimal():
            self._short_ttl = int(ttl)
        return root

    def _marked(self, ctx: Context[KjobRun], kind: Kind, state: KjobRun, name: str = "") -> Object | None:
        """The object of this kind that has the run's name, or another, if it proves to be the run's."""
        with contextlib.suppress(NotFoundError, NoSuchKind):
            found = self.kube(ctx).get(kind, state.namespace, name or state.name)
            owners = [each["uid"] for each in found["metadata"].get("ownerReferences", [])]
            if _request_id(found) == state.request_id or state.uid in owners:
                return found
        return None

    def _child(self, ctx: Context[KjobRun], kind: Kind, state: KjobRun) -> Object | None:
        """One that may not be read was hardly made, and would go with its owner."""
        try:
            return self._marked(ctx, kind, state)
        except ApiError as error:
            if error.status != 403:
                raise
            return None


def _as_owner(made: Object) -> Object:
    return {key: made[key] for key in ("apiVersion", "kind")} | {key: made["metadata"][key] for key in ("name", "uid")}


def _job_id(run: KjobRun) -> int:
    return FIRST_JOB_ID + (int(run.request_id or "0", 16) >> 64) % JOB_IDS


def _request_id(found: Object) -> str | None:
    mark: str | None = found["metadata"].get("annotations", {}).get(REQUEST_ANNOTATION)
    return mark


def _delete(kube: Kube, kind: Kind, meta: Object) -> None:
    if not meta.get("deletionTimestamp"):
        owns_pods = kind not in (POD, CONFIG_MAP, SERVICE)
        with contextlib.suppress(NotFoundError, Conflict):
            kube.delete(kind, meta["namespace"], meta["name"], uid=meta["uid"], foreground=owns_pods)
