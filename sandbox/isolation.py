"""Keeps a process that has a sandbox in it away from the user's AWS account."""

import os


def users_aws_settings() -> list[str]:
    return sorted(name for name in os.environ if name.startswith("AWS_"))


def forget_aws_settings() -> None:
    """Nothing in this process may find the user's credentials: moto opens sessions of its own."""
    for name in users_aws_settings():
        del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
    )
