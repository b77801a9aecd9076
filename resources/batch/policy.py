"""The muster_batch_scheduling_policy resource."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, ClassVar

from resources.batch import listing
from resources.batch.base import NAME, BatchResource
from resources.clients.aws import Service, batch
from resources.common.aws.base import AwsModel, best_effort
from resources.common.aws.consistency import wait_for_write, wait_until_created, wait_until_deleted
from resources.common.aws.mapping import Json, Names, from_api, to_api
from resources.common.dropped_settings import warn_of_unsupported
from tfplugin import (
    Context,
    Model,
    Plan,
    ProviderError,
    Timeouts,
    arg,
    between,
    block,
    config_validator,
    differs,
    matches,
    output,
)


def _same_weight(stored: float, other: float) -> bool:
    """Batch stores a 32-bit float, and hashicorp/aws sent 0 for the default."""
    return math.isclose(stored or 1, other or 1, rel_tol=1e-6)


class Share(Model):
    share_identifier: str = arg(
        "A share identifier, or a prefix that ends in `*`.",
        validator=matches(r"[\w-]{1,255}|[\w-]{0,254}\*", "up to 255 letters and digits, of which the last may be *"),
    )
    weight_factor: float = arg(
        "A share with half the weight gets twice the compute.",
        default=1.0,
        validator=between(0.0001, 999.9999),
        semantic_equals=_same_weight,
    )


class FairShare(Model):
    compute_reservation: int = arg(
        "Holds back `(compute_reservation / 100) ^ active shares` of the vCPUs for shares that are not active.",
        default=0,
        validator=between(0, 99),
    )
    share_decay_seconds: int = arg(
        "How many seconds of past usage count. 0 acts as 600.",
        default=0,
        validator=between(0, 604800),
        semantic_equals=lambda a, b: (a or 600) == (b or 600),
    )
    share_distribution: list[Share] = block(
        "The weight of a share. A share that is not listed has the weight 1.",
        default=None,
        unordered=True,
        key="share_identifier",
        max_items=500,
    )

    @config_validator
    def distinct_shares(self) -> None:
        names = sorted(share.share_identifier for share in self.share_distribution)
        # `*` sorts before every other character, so a prefix is next to what it covers.
        pairs = [(a, b) for a, b in itertools.pairwise(names) if a == b or (a.endswith("*") and b.startswith(a[:-1]))]
        pairs += [(name, f"{name}*") for name in names if f"{name}*" in names]
        for first, second in pairs:
            summary = f"The shares {first} and {second} overlap."
            raise ProviderError(summary, "Remove one.", code="overlapping_shares", at="share_distribution")


class Policy(AwsModel, docs={"id": "The policy's ARN."}):
    """Divides the compute of a job queue among the users or workloads that share it."""

    API_NAMES: ClassVar[Names] = {"fair_share_policy": "fairsharePolicy"}

    name: str = arg("The policy's name.", requires_replace=True, validator=NAME)
    fair_share_policy: FairShare | None = block("The shares and how they are weighed.", as_list=True)
    arn: str = output("The policy's ARN.", use_state_for_unknown=True)


class PolicyResource(BatchResource[Policy]):
    kind = batch.POLICY
    timeouts = Timeouts(delete="10m")
    moves_from = ("aws_batch_scheduling_policy",)
    import_id_format = "ARN"
    list_config = listing.PolicyFilter

    @classmethod
    def move_state(cls, stored: dict[str, Any], source_type: str, version: int) -> None:
        zeros = {"compute_reservation": 0, "share_decay_seconds": 0, "share_distribution": []}
        if stored.get("fair_share_policy") == [zeros]:  # what hashicorp/aws stores for a policy with no block
            stored["fair_share_policy"] = []
        super().move_state(stored, source_type, version)

    def validate_plan(self, ctx: Context[Policy], plan: Plan[Policy]) -> None:
        self.require_free_name(ctx, plan)
        with best_effort("read the policy"):
            if plan.replaced and self.find(ctx, plan.replaced).get("quotaSharePolicy"):
                warn_of_unsupported(ctx, "The new scheduling policy", "quotaSharePolicy")

    def create(self, ctx: Context[Policy], new: Policy) -> None:
        request = to_api(new) | {"fairsharePolicy": _shares(new)}
        new.id = new.arn = self.create_named(ctx, new, "create_scheduling_policy", request)
        wait_until_created(ctx, lambda: self.find(ctx, new))

    def read(self, ctx: Context[Policy], state: Policy) -> None:
        found = self.find_batched(ctx, state) if self.key(state).startswith("arn:") else self.find(ctx, state)
        declared = state.fair_share_policy is not None
        from_api(state, found)
        shares = state.fair_share_policy or FairShare()
        state.fair_share_policy = shares if declared or differs(shares, FairShare()) else None
        state.id = state.arn
        self.tags.read(state, found.get("tags"))

    def update(self, ctx: Context[Policy], old: Policy, new: Policy) -> None:
        def shows(found: Json | None) -> bool:
            from_api(shares := FairShare(), (found or {}).get("fairsharePolicy", {}))
            return not found or not differs(shares, new.fair_share_policy or FairShare())

        self.find(ctx, old)
        if differs(old.fair_share_policy or FairShare(), new.fair_share_policy or FairShare()):
            self.service(ctx, old).call("update_scheduling_policy", arn=old.arn, fairsharePolicy=_shares(new))
            wait_for_write(ctx, lambda: self.find(ctx, old), shows)
        self.update_tags(ctx, old, new)

    def delete(self, ctx: Context[Policy], old: Policy) -> None:
        arn = self.find(ctx, old)["arn"]
        hint = "Give those queues another policy first. To replace this one, set create_before_destroy."
        self.require_unused(ctx, old, old.name, lambda queue: queue.get("schedulingPolicyArn") == arn, hint)
        self.send_delete(ctx, old, "delete_scheduling_policy", {"arn": arn}, "in use")
        wait_until_deleted(ctx, lambda: self.find(ctx, old))

    def list_objects(self, service: Service, where: listing.PolicyFilter) -> Iterator[Json]:
        return listing.policies(service, where)

    def describe(self, ctx: Context[Policy], state: Policy) -> Json:
        """Describe a policy by ARN or by name. Batch takes only an ARN, and listing would need another permission."""
        service, key = self.service(ctx, state), self.key(state)
        if not key.startswith("arn:"):
            key = f"arn:{service.meta.partition}:batch:{service.region}:{service.account()}:scheduling-policy/{key}"
        return batch.find(service, self.kind, key)


def _shares(policy: Policy) -> Json:
    """Return the whole fair-share policy, since an update keeps whatever it is not sent."""
    return {"shareDistribution": []} | to_api(policy.fair_share_policy or FairShare())
