"""The parts of an IAM policy, for the roles of instances and for phasegate's own identity."""

from collections.abc import Callable, Iterable
from typing import Any

Statement = dict[str, Any]


def allow(
    actions: Iterable[str], *resources: object, condition: dict[str, Any] | None = None
) -> Statement:
    statement: Statement = {"Effect": "Allow", "Action": list(actions), "Resource": list(resources)}
    if condition:
        statement["Condition"] = condition
    return statement


def actions_of(service: str, *names: str) -> list[str]:
    return [f"{service}:{name}" for name in names]


def policy_document(statements: list[Statement]) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": statements}


def allow_secret(source: str, name: str, arn_of: Callable[[str, str], object]) -> Statement:
    """Allows reading a secret from "ssm" or "secretsmanager", by its name or by its ARN.

    `arn_of` makes an ARN from a service and a resource.
    """
    is_arn = name.startswith("arn:")
    if source == "ssm":
        # A parameter's name may end in `:version` or `:label`, which its ARN does not have.
        path = name.partition(":")[0].lstrip("/")
        return allow(["ssm:GetParameter"], name if is_arn else arn_of("ssm", f"parameter/{path}"))
    name = name.partition("#")[0]
    # Secrets Manager ends a secret's ARN with six random characters. A reference may omit them.
    whole = f"{name}-??????"
    arns = (name, whole) if is_arn else (arn_of("secretsmanager", f"secret:{whole}"),)
    return allow(["secretsmanager:GetSecretValue"], *arns)
