"""The labels by which kjob and Kueue know a run."""

PROFILE_LABEL = "kjobctl.x-k8s.io/profile"
MODE_LABEL = "kjobctl.x-k8s.io/mode"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
TIME_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
