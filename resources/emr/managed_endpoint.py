"""The muster_emrcontainers_managed_endpoint resource."""

from resources.common.aws.base import AwsModel, best_effort
from resources.common.aws.mapping import from_api, to_api
from resources.common.dropped_settings import warn_of_unsupported
from resources.emr.base import (
    DELETED_STATES,
    ENDPOINT,
    TERMINATED_WITH_ERRORS,
    EmrResource,
    check_id,
    check_name,
    check_release,
    check_role,
    reason,
    terminate,
)
from resources.emr.jobs import (
    OVERRIDES_DOC,
    check_overrides,
    expand_overrides,
    flatten_overrides,
    plan_overrides,
    same_overrides,
)
from resources.emr.listing import BY_CLUSTER_AND_ID, EndpointFilter, ListResource
from tfplugin import (
    Context,
    GoneError,
    ImportableModel,
    Model,
    Plan,
    Timeouts,
    arg,
    between,
    length,
    make_unknown,
    output,
)

_OUTPUTS = (
    *("arn", "state", "state_details", "failure_reason", "created_at"),
    *("server_url", "auth_proxy_url", "security_group", "subnet_ids", "certificate_authority"),
)


class Certificate(Model):
    certificate_arn: str | None = output("Its ARN in Certificate Manager.")
    certificate_data: str | None = output("The certificate, in base64.")


class Endpoint(AwsModel, ImportableModel):
    """A gateway through which notebooks, such as EMR Studio's, reach a virtual cluster.

    Only its tags change in place. An endpoint that has failed is replaced.
    """

    name: str = arg("The endpoint's name, which need not be unique.", requires_replace=True, validator=check_name)
    virtual_cluster_id: str = arg("The id of the virtual cluster.", requires_replace=True, validator=check_id)
    type: str = arg(
        "The kind of endpoint.", default="JUPYTER_ENTERPRISE_GATEWAY", requires_replace=True, validator=length(1, 64)
    )
    release_label: str = arg(
        "The EMR release, such as `emr-7.2.0-latest`.", requires_replace=True, validator=check_release
    )
    execution_role_arn: str = arg(
        "The ARN of the IAM role that kernels run as.", requires_replace=True, validator=check_role
    )
    configuration_overrides: str | None = arg(
        OVERRIDES_DOC,
        default=None,
        null_means="{}",
        semantic_equals=same_overrides,
        validator=check_overrides,
        requires_replace=True,
    )
    session_idle_timeout_in_minutes: int | None = arg(
        "After how many idle minutes a session ends.",
        default=None,
        validator=between(0),
        requires_replace=True,
        unreadable=True,
    )
    state: str = output("Its state: `CREATING`, `ACTIVE` or `TERMINATED_WITH_ERRORS`.")
    state_details: str | None = output("More about the state.")
    failure_reason: str | None = output("Why it failed, such as `USER_ERROR`.")
    created_at: str = output("When it was created, in RFC 3339 form.", use_state_for_unknown=True)
    server_url: str | None = output("The gateway's address.", use_state_for_unknown=True)
    auth_proxy_url: str | None = output("The address of its authentication proxy.", use_state_for_unknown=True)
    security_group: str | None = output("The security group of its load balancer.", use_state_for_unknown=True)
    subnet_ids: list[str] = output("The subnets of its load balancer.", use_state_for_unknown=True)
    certificate_authority: Certificate | None = output(
        "The certificate that EMR created for it.", use_state_for_unknown=True
    )


class EndpointResource(ListResource[Endpoint], EmrResource[Endpoint]):
    kind = ENDPOINT
    import_id_format = "VIRTUAL_CLUSTER_ID/ENDPOINT_ID"
    identity, list_config = BY_CLUSTER_AND_ID, EndpointFilter
    timeouts = Timeouts(create="30m", delete="30m")

    def modify_plan(self, ctx: Context[Endpoint], plan: Plan[Endpoint]) -> None:
        super().modify_plan(ctx, plan)
        if plan.old and plan.old.state == TERMINATED_WITH_ERRORS:
            summary = f"The managed endpoint {plan.old.name} has failed: {plan.old.state_details or 'no reason given'}"
            ctx.warn(summary, "This plan replaces it.", code="endpoint_failed")
            make_unknown(plan.new, "state")
            plan.requires_replace("state")
        plan_overrides(plan)

    def validate_plan(self, ctx: Context[Endpoint], plan: Plan[Endpoint]) -> None:
        with best_effort("read the endpoint"):
            if plan.replaced and self.describe(ctx, plan.replaced).get("certificateArn"):
                warn_of_unsupported(ctx, f"The managed endpoint that replaces {plan.replaced.id}", "certificateArn")

    def create(self, ctx: Context[Endpoint], new: Endpoint) -> None:
        request = to_api(new, skip=("configuration_overrides",))
        if overrides := expand_overrides(new.configuration_overrides):
            request["configurationOverrides"] = overrides
        self.send_create(ctx, new, request)

        def status() -> tuple[str, str]:
            found = ctx.retry_not_found(lambda: self.describe(ctx, new))
            from_api(new, found, *_OUTPUTS)
            ctx.save(new)
            return new.state, reason(found)

        ctx.wait_for_status(f"the managed endpoint {new.name} ({new.id})", status, {"ACTIVE"}, {"CREATING"})

    def read(self, ctx: Context[Endpoint], state: Endpoint) -> None:
        found = self.describe(ctx, state)
        if found["state"] in DELETED_STATES:
            raise GoneError(f"The managed endpoint {state.id} is {found['state']}.")
        if ctx.importing:  # nobody can change these, and the service may add to the overrides
            from_api(state, found, "name", "type", "release_label", "execution_role_arn")
            state.configuration_overrides = flatten_overrides(found.get("configurationOverrides"))
        from_api(state, found, *_OUTPUTS)
        self.tags.read(state, found.get("tags"))

    def delete(self, ctx: Context[Endpoint], old: Endpoint) -> None:
        if not old.id:
            self.describe(ctx, old)
        terminate(ctx, self.service(ctx, old), ENDPOINT, **ENDPOINT.address(old))
