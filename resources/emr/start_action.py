"""The muster_emrcontainers_start_job_run action, which starts a run as the resource does and stores nothing."""

from resources.common.aws.base import ACTION_REGION_DOC
from resources.common.runs.action import WAIT_DOC, RunAction
from resources.emr.job_run import SparkRun, SparkRunResource
from tfplugin import arg


class Start(SparkRun, docs={"region": ACTION_REGION_DOC}):
    """Starts a Spark or Spark SQL job in a virtual cluster and, by default, waits until it succeeds. Ctrl-C cancels it.

    Give a role, a release and a driver, or a template.
    """

    wait: bool = arg(WAIT_DOC, default=True, local=True)


class StartSparkRunAction(RunAction[Start]):
    resource = SparkRunResource
