"""Puts what a scenario says is there already into the cloud, when it is first asked for."""

import json
from collections.abc import Iterator
from contextlib import suppress

from phasegate.blueprints.cfn.template import parse_template
from phasegate.blueprints.s3_addresses import s3_object
from phasegate.sandbox.cloud import Region, before_calls
from phasegate.sandbox.cloudformation.model import Definition, Stack
from phasegate.sandbox.scenario import LocalFiles
from phasegate.sandbox.wire import AwsError


def _is_new(region: Region, *what: object) -> bool:
    """True just once, so that what a run has changed or deleted stays so."""
    seen, key = region.tables["existing"], repr(what)
    is_new, seen[key] = key not in seen, True
    return is_new and region.account == region.cloud.account


def _put(region: Region, service: str, action: str, /, **params: object) -> None:
    region.cloud.moto.call(region.account, region.name, service, action, params)


@before_calls("ssm")
def _parameters(region: Region) -> None:
    existing = region.cloud.scenario.existing
    kinds = {"String": existing.parameters, "SecureString": existing.secure_parameters}
    for kind, values in kinds.items():
        for name, value in values.items():
            if _is_new(region, kind, name, value):
                _put(
                    region, "ssm", "PutParameter", Name=name, Value=value, Type=kind, Overwrite=True
                )


@before_calls("secretsmanager")
def _secrets(region: Region) -> None:
    for name, value in region.cloud.scenario.existing.secrets.items():
        if _is_new(region, "secret", name, value):
            with suppress(AwsError):  # An earlier scenario may have made it.
                _put(region, "secretsmanager", "CreateSecret", Name=name)
            _put(region, "secretsmanager", "PutSecretValue", SecretId=name, SecretString=value)


@before_calls("cloudformation")
def _stacks(region: Region) -> None:
    for name, outputs in region.cloud.scenario.existing.outputs.items():
        if _is_new(region, "stack", name):
            written = {key: {"Value": value} for key, value in outputs.items()}
            template = parse_template(json.dumps({"Resources": {}, "Outputs": written}))
            stack = Stack.open(
                region, name, Definition(template, template, {}, {}, {}, [], None, [])
            )
            stack.status, stack.ever_stable = "CREATE_COMPLETE", True
            stack.outputs = [{"OutputKey": key, "OutputValue": one} for key, one in outputs.items()]


@before_calls("s3")
def _objects(region: Region) -> None:
    """A bucket is in one region only: that of the first call to S3."""
    cloud = region.cloud
    for address, content in cloud.scenario.existing.objects.items():
        if not _is_new(cloud.region(cloud.account, "us-east-1"), "object", address, content):
            continue
        own, bucket = cloud.region(cloud.account, region.name), address.split("/")[2]
        where = {"CreateBucketConfiguration": {"LocationConstraint": own.name}}
        with suppress(AwsError):  # It holds another object already.
            _put(
                own,
                "s3",
                "CreateBucket",
                Bucket=bucket,
                **({} if own.name == "us-east-1" else where),
            )
        for key, body in _bodies(address, content):
            _put(own, "s3", "PutObject", Bucket=bucket, Key=key, Body=body)


def _bodies(address: str, content: str | LocalFiles) -> Iterator[tuple[str, bytes]]:
    key = found.key if (found := s3_object(address)) else ""
    if isinstance(content, str):
        yield from [(key, content.encode())] if key else []
    elif content.file.is_dir():
        for file in sorted(filter(lambda one: one.is_file(), content.file.rglob("*"))):
            inside = file.relative_to(content.file).as_posix()
            yield f"{key.rstrip('/')}/{inside}".lstrip("/"), file.read_bytes()
    else:
        is_prefix = not key or key.endswith("/")
        yield key + content.file.name if is_prefix else key, content.file.read_bytes()
