"""The muster_batch_submit_job action, which submits a job as muster_batch_job does and stores nothing."""

from resources.batch.job import Job, JobResource
from resources.common.aws.base import ACTION_REGION_DOC
from resources.common.runs.action import WAIT_DOC, RunAction
from tfplugin import arg


class Submission(Job, docs={"region": ACTION_REGION_DOC}):
    """Submits a job to a queue and, by default, waits until it succeeds. Ctrl-C terminates it."""

    wait: bool = arg(WAIT_DOC, default=True, local=True)
    job_definition: str = arg("The job definition: an ARN, `NAME:REVISION`, or a name for its latest revision.")


class SubmitJobAction(RunAction[Submission]):
    resource = JobResource
