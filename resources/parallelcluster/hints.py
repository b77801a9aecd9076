"""Names the commands and options that ParallelCluster's messages suggest, for the CLI that is running."""

from tfplugin import under_pulumi


def replace_command() -> str:
    return "`pulumi up --replace URN`" if under_pulumi() else "`terraform apply -replace=ADDRESS`"


def target_option() -> str:
    return "--target" if under_pulumi() else "-target"
