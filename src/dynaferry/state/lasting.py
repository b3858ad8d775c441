"""Whether the state folder is known to outlive the run that uses it."""

import os
import time

from dynaferry.state.local_store import current_store
from dynaferry.state.shared_files import (
    read_shared,
    write_shared,
)

# These platforms give a retried run a new disk. Each is known by a variable that it sets.
PLATFORM_VARIABLES = {
    "KUBERNETES_SERVICE_HOST": "Kubernetes",
    "AWS_BATCH_JOB_ID": "AWS Batch",
    "ECS_CONTAINER_METADATA_URI_V4": "ECS",
    "ECS_CONTAINER_METADATA_URI": "ECS",
    "AWS_LAMBDA_FUNCTION_NAME": "Lambda",
    "CODEBUILD_BUILD_ID": "CodeBuild",
    "GITHUB_ACTIONS": "GitHub Actions",
    "GITLAB_CI": "GitLab CI",
    "JENKINS_URL": "Jenkins",
    "TEAMCITY_VERSION": "TeamCity",
    "TF_BUILD": "Azure Pipelines",
    "CI": "CI",
}


def declare_lasting() -> None:
    if not is_lasting():
        write_shared("lasting.json", {"declared": time.time()})


def is_lasting() -> bool:
    return current_store().portable or bool(read_shared("lasting.json"))


def platform_with_new_disks() -> str | None:
    """Name the platform that runs this process, if it is one that does not keep its disks."""
    for variable, platform in PLATFORM_VARIABLES.items():
        if os.environ.get(variable, "").lower() not in ("", "0", "false"):
            return f"{platform} ({variable} is set)"
    return None
