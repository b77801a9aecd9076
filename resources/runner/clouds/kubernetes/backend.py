"""Machines on Kubernetes: a Job of one pod, which the cluster removes when it has ended."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from resources.clients import Clients
from resources.clients.kube import JOB, POD, SECRET, Cluster, Conflict, Kind, Kube, Object
from resources.common.kube import names
from resources.runner.clouds import EVERYWHERE, Backend, Boot, Found, Making, Ref, Sighting, Spec, sightings, tables
from resources.runner.clouds.kubernetes import choices, limit_ranges, placement, survey
from resources.runner.clouds.kubernetes.status import marks_of, newest_last, phase_of
from resources.runner.clouds.rest import check_denied
from resources.runner.identity import is_generated, new_id
from resources.runner.model import DEFAULT_REGION
from tfplugin import ApiError, IdentityMismatchError, NotFoundError, ProviderError, Scope, register_secret

VARIABLE = "KUBERNETES_CONFIGURATION"
MAX_SECRET_BYTES = 1_000_000
MAX_VARIABLE_BYTES = 131_000
"""Linux starts no program that has a longer variable."""

_NAMESPACES = "/namespaces/"
_EVENT = Kind("v1", "Event", "events")
_SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
_OUT_OF_RANGE = r"(minimum|maximum) \S+ usage per (Container|Pod)|max limit to request ratio per"


class KubernetesBackend(Backend):
    place = "cluster"
    container = native_deadline = True

    @functools.cached_property
    def _kube(self) -> Kube:
        return Kube(self.clients.get(_cluster), self.ctx)

    @classmethod
    def home(cls, ref: Ref) -> Scope:
        return Scope(cls.place, ref.cluster or ref.account.rpartition(_NAMESPACES)[0] or None)

    def here(self, ref: Ref) -> str:
        return self._kube.compared(self.home(ref).name or "")

    @classmethod
    def with_default_tags(cls, own: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
        return {_label_key(key): value for key, value in defaults.items()} | dict(own)

    def check(self, spec: Spec, script: str) -> None:
        selector = placement.node_selector(spec, model := choices.size_of(spec).model)
        _check(names.valid_labels, selector, "kubernetes_node_selector")
        _check(names.label_value, model, "instance_gpu" if spec.instance_gpu else "instance_type")
        _check(names.valid_labels, dict.fromkeys(spec.metadata, ""), "metadata")
        _check(names.valid_annotations, spec.metadata, "metadata")
        if spec.permission_set:
            _check(names.dns_subdomain, spec.permission_set, "instance_permission_set", " of a service account")
        if len(spec.image.split()) > 1:
            raise ProviderError(f"{spec.image[:80]!r} is not the name of a container image.", at="image")
        wanted = selector.get(placement.ARCHITECTURE, "amd64")
        if wanted != "amd64" and not spec.image and "image" not in spec.unknown:
            summary = f"The default image runs only on amd64, but the node selector asks for {wanted}."
            raise ProviderError(summary, "Set image to one that is built for that architecture.", at="image")
        tables.check_size(len(script.encode()), MAX_VARIABLE_BYTES if spec.runner else MAX_SECRET_BYTES, "Kubernetes")
        if spec.spot:
            hint = "Choose spot nodes with kubernetes_node_selector."
            self.ctx.warn("spot has no effect on Kubernetes.", hint, at="spot")

    def check_launch(self, spec: Spec) -> None:
        """Only a node can tell whether the image exists."""
        choices.resources(spec, limit_ranges.read(self._kube))
        if spec.permission_set:
            self._require_service_account(spec.permission_set)

    def check_rights(self, spec: Spec, old: Ref | None) -> None:
        """A dry run also meets the namespace's absence, and its admission rules for Jobs."""
        spec, boot = spec._replace(id=new_id("check")), Boot("")
        self._dry_run(choices.job(spec, boot, limit_ranges.read(self._kube)), choices.secret(spec, boot, None))

    def is_arm(self, spec: Spec) -> bool:
        return spec.node_selector.get(placement.ARCHITECTURE) == "arm64"

    def require_free(self, ref: Ref) -> None:
        """The Job of a machine that has ended would keep its name for LOG_SECONDS more."""
        super().require_free(ref)
        with contextlib.suppress(NotFoundError):
            job = self._job(ref)
            if marks_of(job).record or "deletionTimestamp" in job["metadata"]:
                self._remove(job)

    def create(self, spec: Spec, boot: Boot, making: Making) -> None:
        """The Job comes first, so that the Secret is never without its owner. Its pod waits for the Secret."""
        kube, namespace = self._kube, self._kube.namespace
        job, unowned = choices.job(spec, boot, limit_ranges.read(kube)), choices.secret(spec, boot, None)
        job["metadata"]["annotations"] |= sightings.seal(f"{namespace}/{spec.id}", boot.record)
        register_secret(unowned["data"])
        self._dry_run(job, unowned)

        def find() -> Object | None:
            found = kube.get(JOB, namespace, spec.id)
            return found if marks_of(found).record == boot.record else None

        making.begin(self._account(namespace), kube.identity())
        uid = making.once(lambda: kube.create(JOB, namespace, job), find)["metadata"]["uid"]
        making.accepted(uid)
        with contextlib.suppress(Conflict):  # the dry run found the name free, so an answer was lost
            self.ctx.retry(lambda: kube.create(SECRET, namespace, choices.secret(spec, boot, uid)))

    def find(self, ref: Ref) -> Found:
        job = self._job(ref)
        metadata, marks = job["metadata"], marks_of(job)
        if "deletionTimestamp" in metadata:
            return Found("ended", reason="its Job is being deleted")
        pods = self._pods(job)
        phase, reason = phase_of(job, pods)
        account, cluster = self._account(metadata["namespace"]), self._kube.confirmed(ref.cluster)
        found = Found(phase, reason=reason, marks=marks, account=account, cluster=cluster)
        if marks.record:  # the Go provider stored neither
            ip = pods[-1]["status"].get("podIP") if pods else None
            found = found._replace(ip=ip, launch_time=metadata["creationTimestamp"])
        if pods or phase != "starting":
            return found
        if re.search(_OUT_OF_RANGE, reason := self._why_no_pod(metadata)) and self.ctx.is_creating:
            fix = "Let the caller list limitranges, so that muster can fit the pod to them"
            return found._replace(phase="failed", reason=f"{reason.rstrip('.')}. {fix}")
        return found._replace(reason=reason)

    def console(self, ref: Ref) -> str | None:
        job = self._job(ref)
        if not (pods := self._pods(job)):
            return ""
        container = job["spec"]["template"]["spec"]["containers"][0]["name"]  # a webhook may add more to the pod
        try:
            return self._kube.log(job["metadata"]["namespace"], pods[-1]["metadata"]["name"], container, lines=1000)
        except ApiError as error:
            if error.status not in (400, 403, 404):
                raise
            return None if error.status == 403 else ""

    def delete(self, ref: Ref) -> None:
        try:
            job = self._job(ref)
        except NotFoundError as error:
            if not ref.instance or isinstance(error, IdentityMismatchError):
                raise
            job = {"metadata": {"namespace": _namespace(ref), "name": ref.id, "uid": ref.instance}}
        self._remove(job)

    def search(self, machine_id: str) -> str | None:
        """A cluster has no regions."""
        try:
            _ = self._kube.namespace
        except ProviderError:
            return None
        with contextlib.suppress(NotFoundError):
            self._unplaced_job(machine_id)
            return ""
        return None

    def survey(self, region: str, only: str = "") -> Iterator[Sighting]:
        region = DEFAULT_REGION if region == EVERYWHERE else region
        yield from survey.survey(self._kube, region, self._account(self._kube.namespace), only)

    def _dry_run(self, job: Object, secret: Object) -> None:
        self._kube.create(JOB, self._kube.namespace, job, dry_run=True)
        self._kube.create(SECRET, self._kube.namespace, secret, dry_run=True)

    def _require_service_account(self, name: str) -> None:
        try:
            self._kube.get(_SERVICE_ACCOUNT, self._kube.namespace, name)
        except NotFoundError:
            summary = f"The namespace {self._kube.namespace} has no service account {name}."
            raise ProviderError(summary, "Create it, or correct the name.", at="instance_permission_set") from None
        except ApiError as error:
            if error.status != 403:
                raise
            check_denied(self.ctx, error)

    def _account(self, namespace: str) -> str:
        return f"{self._kube.address}{_NAMESPACES}{namespace}"

    def _job(self, ref: Ref) -> Object:
        """A uid or a generated id is unique anywhere: if it is found, this is its cluster under any address."""
        job = self._kube.get(JOB, _namespace(ref), ref.id) if ref.account else self._unplaced_job(ref.id)
        certain = ref.instance or is_generated(ref.id) or not ref.account
        ref.claim(marks_of(job)._replace(place="" if certain else self.here(ref)))
        return job

    def _unplaced_job(self, name: str) -> Object:
        """The Go provider's state holds no namespace, and the context's may have changed."""
        try:
            return self._kube.get(JOB, self._kube.namespace, name)
        except NotFoundError:
            try:
                for job in self._kube.list(JOB, None, fields={"metadata.name": name}) if is_generated(name) else ():
                    return job
            except ApiError as error:
                if error.status != 403:
                    raise
            raise

    def _remove(self, job: Object) -> None:
        namespace, name, uid = (job["metadata"][key] for key in ("namespace", "name", "uid"))

        def look() -> None:
            if self._kube.get(JOB, namespace, name)["metadata"]["uid"] != uid:
                raise IdentityMismatchError(name)

        try:
            self._kube.delete(JOB, namespace, name, uid=uid, foreground=True)
        except Conflict:
            raise IdentityMismatchError(name) from None
        self.ctx.wait_until_gone(JOB.label(namespace, name), look)

    def _pods(self, job: Object) -> list[Object]:
        """The newest is last. The selector's key depends on the cluster's version."""
        return newest_last(self._kube.list(POD, job["metadata"]["namespace"], job["spec"]["selector"]["matchLabels"]))

    def _why_no_pod(self, job: Object) -> str:
        """A quota, an admission rule or a missing service account shows only in the Job's events."""
        kube = Kube(self.clients.get(_cluster), self.ctx, best_effort=True)
        with contextlib.suppress(ApiError):
            fields = {"involvedObject.uid": job["uid"], "type": "Warning"}
            for event in reversed(kube.list(_EVENT, job["namespace"], fields=fields)):
                return str(event.get("message"))
        return "its Job has no pod yet"


def _cluster(clients: Clients) -> Cluster:
    text = os.environ.get(VARIABLE, "")
    return Cluster.from_text(clients, text, VARIABLE) if text.strip() else clients.get(Cluster)


def _namespace(ref: Ref) -> str:
    return ref.account.rpartition(_NAMESPACES)[2]


def _label_key(key: str) -> str:
    with contextlib.suppress(ProviderError):
        names.qualified_name(key)
        return key
    return re.sub(r"[^-\w.]", "_", key, flags=re.ASCII)[:63].strip("-_.") or "tag"


def _check(check: Callable[[Any], None], value: object, name: str, of: str = "") -> None:
    try:
        check(value)
    except ProviderError as problem:
        raise ProviderError(
            f"Invalid {name}: {problem.summary.removesuffix('.')}{of}.", problem.detail, at=name
        ) from None
