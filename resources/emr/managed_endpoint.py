"""muster_emrcontainers_managed_endpoint."""

from resources.common.aws import AwsObject, courtesy
from resources.common.mapping import from_api, to_api
from resources.common.untracked import warn_of_unserved
from resources.emr.jobs import (
    OVERRIDES_DOC,
    check_overrides,
    plan_overrides,
    read_overrides,
    same_overrides,
    write_overrides,
)
from resources.emr.listing import BY_CLUSTER_AND_ID, EndpointFilter, Findable
from resources.emr.service import (
    BROKEN,
    ENDPOINT,
    GOING,
    EmrResource,
    check_id,
    check_name,
    check_release,
    check_role,
    reason,
    terminate,
)
from tfplugin import Context, Gone, Importable, Model, Plan, Timeouts, arg, between, length, make_unknown, output

_OUTPUTS = (
    *("arn", "state", "state_details", "failure_reason", "created_at"),
    *("server_url", "auth_proxy_url", "security_group", "subnet_ids", "certificate_authority"),
)


class Certificate(Model):
    certificate_arn: str | None = output("Its ARN in Certificate Manager.")
    certificate_data: str | None = output("The certificate, in base64.")


class Endpoint(AwsObject, Importable):
    """A gateway through which notebooks, such as EMR Studio's, reach a virtual cluster.

    Only its tags change in place. One that has failed is replaced.
    """

    name: str = arg("The endpoint's name, which need not be unique.", replace=True, check=check_name)
    virtual_cluster_id: str = arg("The id of the virtual cluster.", replace=True, check=check_id)
    type: str = arg("The kind of endpoint.", default="JUPYTER_ENTERPRISE_GATEWAY", replace=True, check=length(1, 64))
    release_label: str = arg("The EMR release, such as `emr-7.2.0-latest`.", replace=True, check=check_release)
    execution_role_arn: str = arg("The ARN of the IAM role that kernels run as.", replace=True, check=check_role)
    configuration_overrides: str | None = arg(
        OVERRIDES_DOC, default=None, implied="{}", same=same_overrides, check=check_overrides, replace=True
    )
    session_idle_timeout_in_minutes: int | None = arg(
        "After how many idle minutes a session ends.", default=None, check=between(0), replace=True, unreadable=True
    )
    state: str = output("Its state: `CREATING`, `ACTIVE` or `TERMINATED_WITH_ERRORS`.")
    state_details: str | None = output("More about the state.")
    failure_reason: str | None = output("Why it failed, such as `USER_ERROR`.")
    created_at: str = output("When it was made, in RFC 3339 form.", stable=True)
    server_url: str | None = output("The gateway's address.", stable=True)
    auth_proxy_url: str | None = output("The address of its authentication proxy.", stable=True)
    security_group: str | None = output("The security group of its load balancer.", stable=True)
    subnet_ids: list[str] = output("The subnets of its load balancer.", stable=True)
    certificate_authority: Certificate | None = output("The certificate that EMR made for it.", stable=True)


class EndpointResource(Findable[Endpoint], EmrResource[Endpoint]):
    kind = ENDPOINT
    import_form = "VIRTUAL_CLUSTER_ID/ENDPOINT_ID"
    identity, filters = BY_CLUSTER_AND_ID, EndpointFilter
    timeouts = Timeouts(create="30m", delete="30m")

    def plan(self, ctx: Context[Endpoint], plan: Plan[Endpoint]) -> None:
        super().plan(ctx, plan)
        if plan.old and plan.old.state == BROKEN:
            ctx.warn(f"The managed endpoint {plan.old.id} has failed: {plan.old.state_details or 'no reason given'}")
            make_unknown(plan.new, "state")
            plan.replace("state")
        plan_overrides(plan)

    def review(self, ctx: Context[Endpoint], plan: Plan[Endpoint]) -> None:
        with courtesy("read the endpoint"):
            if plan.replaces and self.describe(ctx, plan.replaces).get("certificateArn"):
                warn_of_unserved(ctx, f"The managed endpoint that replaces {plan.replaces.id}", "certificateArn")

    def create(self, ctx: Context[Endpoint], new: Endpoint) -> None:
        request = to_api(new, skip=("configuration_overrides",))
        if overrides := read_overrides(new.configuration_overrides):
            request["configurationOverrides"] = overrides
        self.make(ctx, new, request)

        def status() -> tuple[str, str]:
            found = ctx.visible(lambda: self.describe(ctx, new))
            from_api(new, found, *_OUTPUTS)
            ctx.save(new)
            return new.state, reason(found)

        ctx.wait(f"the managed endpoint {new.id}", status, {"ACTIVE"}, {"CREATING"})

    def read(self, ctx: Context[Endpoint], state: Endpoint) -> None:
        found = self.describe(ctx, state)
        if found["state"] in GOING:
            raise Gone(f"The managed endpoint {state.id} is {found['state']}.")
        if ctx.importing:  # nobody can change these, and the service may add to the overrides
            from_api(state, found, "name", "type", "release_label", "execution_role_arn")
            state.configuration_overrides = write_overrides(found.get("configurationOverrides"))
        from_api(state, found, *_OUTPUTS)
        self.tags.read(state, found.get("tags"))

    def delete(self, ctx: Context[Endpoint], old: Endpoint) -> None:
        if not old.id:
            self.describe(ctx, old)
        terminate(ctx, self.service(ctx, old), ENDPOINT, **ENDPOINT.address(old))
