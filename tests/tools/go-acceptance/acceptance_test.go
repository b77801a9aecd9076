// HashiCorp's own acceptance harness, with the built binary as an external provider.
// test_harness.py starts the sandbox and runs each test with an environment that points at it.
package acceptance

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
)

func TestMain(m *testing.M) {
	if os.Getenv("TF_ACC") != "" && os.Getenv("MUSTER_SANDBOX") == "" {
		fmt.Fprintln(os.Stderr, "These tests would use your real credentials. Run `make test-go`.")
		os.Exit(2)
	}
	os.Exit(m.Run())
}

// lifeCycle is create, import and change. The harness demands an empty plan after each apply, and destroys at the end.
type lifeCycle struct {
	name, source, address string
	first, second         string
	change                plancheck.ResourceActionType
	check                 resource.TestCheckFunc
	notImported           []string
}

func (c lifeCycle) run(t *testing.T) {
	expect := func(action plancheck.ResourceActionType) resource.ConfigPlanChecks {
		return resource.ConfigPlanChecks{
			PreApply:             []plancheck.PlanCheck{plancheck.ExpectResourceAction(c.address, action)},
			PostApplyPostRefresh: []plancheck.PlanCheck{plancheck.ExpectEmptyPlan()},
		}
	}
	resource.Test(t, resource.TestCase{
		ExternalProviders: map[string]resource.ExternalProvider{c.name: {Source: c.source}},
		Steps: []resource.TestStep{
			{Config: c.first, ConfigPlanChecks: expect(plancheck.ResourceActionCreate), Check: c.check},
			{ResourceName: c.address, ImportState: true, ImportStateVerify: true, ImportStateVerifyIgnore: c.notImported},
			{Config: c.second, ConfigPlanChecks: expect(c.change), Check: c.check},
		},
	})
}

func TestAccMuster(t *testing.T) {
	const address, config = "muster_batch_scheduling_policy.it", `
resource "muster_batch_scheduling_policy" "it" {
  name = "harness"
  tags = { team = "ml" }
  fair_share_policy {
    share_decay_seconds = %d
    share_distribution {
      share_identifier = "research*"
      weight_factor    = 0.25
    }
  }
}`
	lifeCycle{
		name: "muster", source: "terraform.local/muster/muster", address: address,
		first: fmt.Sprintf(config, 600), second: fmt.Sprintf(config, 3600), change: plancheck.ResourceActionUpdate,
		check: resource.TestMatchResourceAttr(address, "arn", regexp.MustCompile(`:scheduling-policy/harness$`)),
	}.run(t)
}

func TestAccParallelCluster(t *testing.T) {
	const address, config = "aws-parallelcluster_cluster.it", `
variable "subnet_id" {}

resource "aws-parallelcluster_cluster" "it" {
  cluster_name = "harness"
  plan_check   = "off"
  cluster_configuration = yamlencode({
    Image    = { Os = "alinux2023" }
    HeadNode = { InstanceType = "t3.medium", Networking = { SubnetId = var.subnet_id } }
    Scheduling = {
      Scheduler = "slurm"
      SlurmQueues = [{
        Name             = "cpu"
        Networking       = { SubnetIds = [var.subnet_id] }
        ComputeResources = [{ Name = "c5", InstanceType = "c5.large", MaxCount = %d }]
      }]
    }
  })
}`
	lifeCycle{
		name: "aws-parallelcluster", source: "aws-tf/aws-parallelcluster", address: address,
		first: fmt.Sprintf(config, 10), second: fmt.Sprintf(config, 20), change: plancheck.ResourceActionUpdate,
		check:       resource.TestMatchResourceAttr(address, "cluster_status", regexp.MustCompile(`^(CREATE|UPDATE)_COMPLETE$`)),
		notImported: []string{"plan_check"}, // known only to the provider
	}.run(t)
}

func TestAccIterative(t *testing.T) {
	const address, config = "iterative_cml_runner.it", `
variable "repo" {}

resource "iterative_cml_runner" "it" {
  name   = "harness"
  cloud  = "aws"
  region = "us-east-1"
  driver = "github"
  repo   = var.repo
  labels = %q
}`
	lifeCycle{
		name: "iterative", source: "iterative/iterative", address: address,
		first: fmt.Sprintf(config, "cpu"), second: fmt.Sprintf(config, "gpu"), change: plancheck.ResourceActionReplace,
		check:       resource.TestCheckResourceAttr(address, "instance_status", "running"),
		notImported: []string{"ssh_private", "ssh_public", "unread_arguments", "runner_id"}, // an import reads no keys and asks no CI service
	}.run(t)
}
