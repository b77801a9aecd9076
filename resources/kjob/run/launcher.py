"""Prepares a run's Kubernetes objects and creates them, in a way that is safe to repeat."""

import contextlib
import functools
import json
import os
import time

from resources.clients.kube import (
    CONFIG_MAP,
    JOB,
    SECRET,
    SERVICE,
    ConflictError,
    Kind,
    KindNotSupportedError,
    Kube,
    Object,
)
from resources.common.kube.shared_memory import mount_shared_memory
from resources.common.runs.marks import is_markable
from resources.kjob.run import build, deadline, permissions, pod_resources, queues, ray, values
from resources.kjob.run.model import (
    IN_PLACE,
    MARK_LABEL,
    REQUEST_ANNOTATION,
    RESOURCES_ANNOTATION,
    TTL_ANNOTATION,
    KjobRun,
)
from resources.kjob.run.slurm import ssh
from tfplugin import ApiError, Context, NotFoundError, ProviderError, RetryableError, log, register_secret

CRD_SECONDS = 10
"""How long to retry a missing kind, in case its CRD has only just been installed."""
MIN_TTL_SECONDS = 300
"""The minimum TTL of a finished Job until the apply has seen its result."""
MARKED_TTL_SECONDS = 7 * 86400
"""The minimum TTL of a marked Job. After a killed apply, the Job is the only proof that the work was done."""

FIRST_JOB_ID, JOB_IDS = 10_000_000, 50_000_000
"""Job ids have eight digits, and are within Slurm's own range."""

_CHILDREN = (SECRET, SERVICE, CONFIG_MAP)
"""In the order of their creation. No Pod starts without the ConfigMap, so that comes last."""
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
"""The alphabet of the API server's generated names, which cannot spell a word."""


class Launcher:
    """With `resuming`, an earlier apply has created the root object, and perhaps some of the others."""

    def __init__(self, kube: Kube, ctx: Context[KjobRun], run: KjobRun, *, resuming: bool = False) -> None:
        self._kube, self._ctx, self._run, self._resuming = kube, ctx, run, resuming

    def prepare(self, time_limit: int) -> list[Object]:
        """Check that the run can start, and return its objects. The first is the root, which owns the others."""
        kube, run = self._kube, self._run
        number = int(run.request_id or "0", 16)
        suffix = "".join(_LETTERS[number // len(_LETTERS) ** digit % len(_LETTERS)] for digit in range(5))
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        user = os.environ.get("USER") or os.environ.get("USERNAME", "")
        launch = build.LaunchValues(run.namespace, user, now, suffix, slurm_job_id(run))
        objects = build.build(run, launch, self._fetch, functools.partial(queues.choose_local_queue, kube, run))
        root = objects[0]
        queues.check_priority(kube, run)
        permissions.require(self._ctx, kube, run, root)
        ray.check_shared_cluster(kube, run.namespace, root)
        self._check_secret(objects)

        deadline.set_deadline(root, run.mode, time_limit)
        if self._ctx.stateless:  # no destroy will follow
            deadline.shut_down_after_job(root)
        if root["kind"] in ("Pod", "Job"):  # the Ray operator mounts one itself
            pod = next(build.pod_templates(root))["spec"]
            mount_shared_memory(pod, build.main_container(pod, run))
        root["metadata"]["name"] = build.name_of(run, suffix)  # chosen here, so a repeated request makes no duplicate
        self._add_metadata(objects)
        return objects

    def create_root(self, root: Object) -> Object:
        kind = build.KINDS[self._run.mode]
        return self._ctx.retry(lambda: self._create(kind, root), on=KindNotSupportedError, seconds=CRD_SECONDS)

    def create_children(self, created: Object, children: list[Object]) -> None:
        for kind in _CHILDREN:
            for child in (each for each in children if each["kind"] == kind.name):
                child["metadata"]["ownerReferences"] = [_owner_reference(created)]
                self._create_child(kind, child)

    def create_timer(self, created: Object, time_limit: int) -> None:
        """Enforce a RayCluster's time limit with a timer Job, if Kueue does not enforce it."""
        if not (timer := deadline.build_timer_job(created, time_limit)):
            return
        run = self._run
        timer["metadata"].update(
            ownerReferences=[_owner_reference(created)], annotations={REQUEST_ANNOTATION: run.request_id}
        )
        try:
            patch = deadline.owner_patch(created, self._ctx.retry(lambda: self._create(JOB, timer)))
            self._kube.patch(build.KINDS[run.mode], run.namespace, run.name, patch)
        except ApiError as error:
            hint = (
                "Without Kueue, muster enforces the time limit with an extra Job that has no Pods. Allow that "
                "Job, set localqueue, or remove time."
            )
            error.detail = f"{hint} {error.detail}".strip()
            raise

    def _fetch(self, kind: Kind, name: str) -> Object:
        namespace = self._run.namespace
        found = self._ctx.retry(
            lambda: self._kube.find(kind, namespace, name), on=KindNotSupportedError, seconds=CRD_SECONDS
        )
        if found is None:
            hint = "Create it first. If this configuration creates it, refer to it or list it in depends_on."
            raise ProviderError(
                f"There is no {kind.label(namespace, name)}.", hint, code="missing_kjob_object", at="profile"
            )
        return found

    def _check_secret(self, objects: list[Object]) -> None:
        """Do a dry run for the Secret, if the run has one. The Job must not mount one that cannot be created.

        A researcher may not read Secrets. So only this shows that a Secret of its name is, later on, the run's own.
        """
        if not (secret := next((each for each in objects if each["kind"] == SECRET.name), None)):
            return
        register_secret(secret["data"])
        try:
            self._kube.create(SECRET, self._run.namespace, secret, dry_run=True)
        except ApiError as error:
            if error.api_code == "AlreadyExists" and not self._resuming:
                raise _name_conflict(error) from None
            if error.status == 403:
                try:
                    ssh.remove_key(objects, self._run)
                except ProviderError as refusal:  # a quota or a policy also answers with 403
                    refusal.detail = f"{refusal.detail} Kubernetes said: {error.api_message}"
                    raise
            elif error.status in (400, 409):  # as from a webhook that does not support dry runs
                log.info("no dry run: %s", error.summary)
            else:
                raise

    def _add_metadata(self, objects: list[Object]) -> None:
        run, meta, spec = self._run, objects[0]["metadata"], objects[0]["spec"]
        for field in IN_PLACE:
            meta.setdefault(field, {}).update(getattr(run, field) or {})
        for each in objects:
            each["metadata"].setdefault("annotations", {})[REQUEST_ANNOTATION] = run.request_id
        meta["annotations"][RESOURCES_ANNOTATION] = json.dumps(pod_resources.by_role(objects[0]))
        min_ttl = MIN_TTL_SECONDS
        if is_markable(run.request_id):
            meta["labels"][MARK_LABEL], min_ttl = "true", MARKED_TTL_SECONDS
        if build.KINDS[run.mode] == JOB and spec.get("ttlSecondsAfterFinished", min_ttl) < min_ttl:
            meta["annotations"][TTL_ANNOTATION] = str(spec["ttlSecondsAfterFinished"])  # to be restored from there
            spec["ttlSecondsAfterFinished"] = min_ttl

    def _create_child(self, kind: Kind, body: Object) -> None:
        repeated = self._resuming

        def attempt() -> None:
            nonlocal repeated
            may_exist, repeated = repeated, True
            self._create(kind, body, may_exist=may_exist)

        self._ctx.retry(attempt)

    def _create(self, kind: Kind, body: Object, *, may_exist: bool = False) -> Object:
        """Create the object, or return it if an earlier request of this run has created it.

        With `may_exist` there was such a request, so an object that may not be read counts as its result.
        """
        try:
            return self._kube.create(kind, self._run.namespace, body)
        except ConflictError as error:
            if error.api_code != "AlreadyExists":  # a quota was being updated
                raise RetryableError(error.summary) from error
            conflict = error
        if kind == SECRET:  # it is never read
            if not may_exist:
                raise _name_conflict(conflict)
            return body
        try:
            found = find_owned(self._kube, kind, self._run, body["metadata"]["name"])
        except ApiError as error:
            if error.status != 403 or not may_exist:
                raise
            return body
        if not found:
            raise _name_conflict(conflict)
        return found


def find_owned(kube: Kube, kind: Kind, run: KjobRun, name: str = "") -> Object | None:
    """Return the object of this kind and name, by default the run's name, if it belongs to this run."""
    with contextlib.suppress(NotFoundError, KindNotSupportedError):
        found = kube.get(kind, run.namespace, name or run.name)
        owners = [each["uid"] for each in found["metadata"].get("ownerReferences", [])]
        if request_id_of(found) == run.request_id or run.uid in owners:
            return found
    return None


def request_id_of(found: Object) -> str | None:
    mark: str | None = found["metadata"].get("annotations", {}).get(REQUEST_ANNOTATION)
    return mark


def slurm_job_id(run: KjobRun) -> int:
    return FIRST_JOB_ID + (int(run.request_id or "0", 16) >> 64) % JOB_IDS


def mask_env(run: KjobRun) -> None:
    """Keep the values of `env` out of logs and diagnostics, also in the forms in which a server may quote them."""
    for text in (run.env or {}).values():
        register_secret([form for each in (text, values.literal(text)) for form in (each, json.dumps(each)[1:-1])])


def _name_conflict(error: ApiError) -> ProviderError:
    hint = "That object does not belong to this run. Apply again to get another name."
    return ProviderError(error.summary, hint, code="name_conflict")


def _owner_reference(created: Object) -> Object:
    return {key: created[key] for key in ("apiVersion", "kind")} | {
        key: created["metadata"][key] for key in ("name", "uid")
    }
