"""Identities, import ids and queries of machines and runners."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal, TypeVar

from resources.clients import Clients
from resources.common.filters import NameFilter, has_all
from resources.runner import clouds, defaults
from resources.runner.clouds import EVERYWHERE, sightings
from resources.runner.identity import PREFIXES, is_generated
from resources.runner.model import DEFAULT_REGION, Shared, cloud_name, ref_of, trimmed
from tfplugin import Context, IdentitySchema, ListResult, Operation, ProviderError, Resource, arg

S = TypeVar("S", bound=Shared)


class MachineFilter(NameFilter):
    """Lists what muster or iterative/iterative, the Go provider, made. The filter `name` matches `id` or `name`.

    A stopped runner, which a plan would replace, is left out unless `status` asks for it. Where a machine of the Go
    provider does not show whether it is a runner, it counts as a plain machine.
    """

    cloud: str = arg(
        "The cloud to list: `aws`, `azure` (or `az`), `gcp` or `kubernetes` (or `k8s`).", validator=cloud_name
    )
    region: str | None = arg(
        "The region to list, as the resource spells it and with the same default. "
        "On Kubernetes, the context's namespace is listed.",
        default=None,
    )
    status: Literal["starting", "running", "stopped"] | None = arg("Only this `instance_status`.", default=None)
    metadata: dict[str, str | None] = arg(
        "Only what has all of these tags or labels. A null value stands for any.", default={}
    )


class Findable(Resource[S, Clients]):
    """The part of a handler that tells its machines' identities, and lists them."""

    import_id_format = "ID, CLOUD/ID or CLOUD/REGION/ID"
    identity = IdentitySchema("id", optional=("cloud", "region"))
    list_config = MachineFilter
    runner: ClassVar[bool]

    @classmethod
    def get_identity(cls, state: S) -> Mapping[str, str | None]:
        return {"id": state.id, "cloud": state.cloud and cloud_name(state.cloud), "region": ref_of(state).region}

    @classmethod
    def generate_config(cls, config: S) -> None:
        """An id that someone chose stays, for the machine's successors."""
        if is_generated(config.id) or not config.id.startswith("cml-"):
            setattr(config, "id", None)  # noqa: B010

    def import_state(self, state: S, import_id: str) -> None:
        *place, state.id = (part.strip() for part in import_id.split("/"))
        state.id = state.id.lower()
        if len(place) > 2 or not state.id.startswith(PREFIXES) or not state.id.replace("-", "").isalnum():
            raise ProviderError(
                f"{import_id[:120]!r} is not the import id of a machine.",
                f"Use {self.import_id_format}, such as aws/us-east-1/cml-trainer-1x7k2m9q-4eucdbpy.",
            )
        state.cloud = cloud_name(place[0]) if place else None
        state.region = place[1] if len(place) == 2 and place[1] else EVERYWHERE

    def search(self, ctx: Context[S], state: S) -> None:
        """Find the cloud and the region that an import id left out."""
        failures = []
        for name in [state.cloud] if state.cloud else clouds.CLOUDS:
            try:
                region = clouds.backend(name)(self.api, ctx).search(state.id)
            except ProviderError as failure:
                failures.append(f" {name}: {failure.summary}")
                continue
            if region is not None:
                state.cloud, state.region = name, region or DEFAULT_REGION
                return
        raise ProviderError(
            f"{state.id} was not found in any cloud that the environment has credentials for.{''.join(failures)}",
            "Check the id, or name the place: CLOUD/REGION/ID.",
        )

    def import_id(self, state: S) -> str | None:
        if not state.cloud or not state.instance_status:
            return state.id
        return "/".join((trimmed(state.cloud), ref_of(state).region, state.id))

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str:
        if "region" in identity and "cloud" not in identity:
            raise ProviderError("The identity has a region, but no cloud.", "Add the cloud, or leave out both.")
        return "/".join(identity[name] for name in ("cloud", "region", "id") if name in identity)

    def list_resources(self, ctx: Context[S], where: MachineFilter) -> Iterator[ListResult]:
        cloud, region = cloud_name(where.cloud), trimmed(where.region).lower() or defaults.region(self.api, where.cloud)
        for each in clouds.backend(cloud)(self.api, ctx).survey(region):
            told = {} if each.doubt else sightings.arguments(each.marks.record)
            name, metadata = told.get("name"), told.get("metadata")
            tags = {
                **each.metadata,
                **{k: v or "" for k, v in (metadata if isinstance(metadata, dict) else {}).items()},
            }
            if not (
                (where.matches_name(each.id) or (name and where.matches_name(str(name))))
                and has_all(where.metadata, tags)
            ):
                continue
            if each.doubt:
                ctx.warn(f"{each.id} is left out of the list: {each.doubt}.", "`machines` shows it: see its guide.")
            elif (each.role == "runner") == self.runner and each.phase in self._phases(cloud, where.status):
                if each.maker == "go" and not self.runner:
                    detail = "Write them all into the configuration that is generated for it, which has only defaults."
                    ctx.warn(f"The Go provider made {each.id}, and kept no record of its arguments.", detail)
                spelt = told.get("region", DEFAULT_REGION) if told else None  # as an import restores it
                place = trimmed(spelt if isinstance(spelt, str) else each.region).lower() or DEFAULT_REGION
                yield ListResult({"id": each.id, "cloud": cloud, "region": place}, each.id)

    def _phases(self, cloud: str, wanted: str | None) -> set[str]:
        phases = {wanted} if wanted else {"starting", "running"} | (set() if self.runner else {"stopped"})
        return phases - {"stopped"} if cloud == "kubernetes" else phases  # a Job that has stopped counts as gone
