"""Sending a template: inline, or through S3 when it is too big for that."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from phasegate.runtime import chance
from phasegate.runtime.threads import new_lock
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError, RefusedRead, Stopped
from phasegate.tasks.control.waits import tidying_up

INLINE_LIMIT = 51_200


def default_bucket(account: str, region: str) -> str:
    return f"phasegate-{account}-{region}"


class Uploads:
    def __init__(self) -> None:
        self._checking = new_lock()
        self._checked: set[str] = set()
        self._made: dict[str, Aws] = {}

    @contextmanager
    def source(self, aws: Aws, text: str, bucket: str | None) -> Iterator[dict[str, str]]:
        """CreateChangeSet's argument for the template. CloudFormation keeps its own copy."""
        if len(text.encode()) <= INLINE_LIMIT:
            yield {"TemplateBody": text}
            return
        # The default bucket's name is predictable, so another account could have created it.
        owner = {} if bucket else {"ExpectedBucketOwner": aws.account}
        bucket = bucket or self._own_bucket(aws)
        key = f"phasegate/templates/{chance.token_hex(12)}.template"
        aws.call("s3", "put_object", Bucket=bucket, Key=key, Body=text.encode(), **owner)
        try:
            yield {"TemplateURL": f"{aws.address('s3')}/{bucket}/{key}"}
        finally:
            with tidying_up(), suppress(AwsError, Stopped):
                aws.call("s3", "delete_object", Bucket=bucket, Key=key)

    def _own_bucket(self, aws: Aws) -> str:
        bucket = default_bucket(aws.account, aws.region)
        with self._checking:
            if bucket not in self._checked:
                if not _exists(aws, bucket):
                    _create(aws, bucket)
                    self._made[bucket] = aws
                self._checked.add(bucket)
        return bucket

    def remove_new_buckets(self) -> None:
        """Delete the buckets that were made for a plan, which must leave nothing behind."""
        for bucket, aws in self._made.items():
            with tidying_up(), suppress(AwsError, Stopped):
                aws.call("s3", "delete_bucket", Bucket=bucket)
        self._checked -= self._made.keys()
        self._made.clear()


def _exists(aws: Aws, bucket: str) -> bool:
    try:
        aws.call("s3", "head_bucket", Bucket=bucket, ExpectedBucketOwner=aws.account)
    except AwsError as error:
        if error.code in ("404", "NoSuchBucket"):
            return False
        advice = f"the bucket {bucket} cannot be used. Name another with `template_bucket`."
        raise RefusedRead(error.call, error.code, advice) from None
    return True


def _create(aws: Aws, bucket: str) -> None:
    # S3 refuses us-east-1 as a LocationConstraint.
    where = {"CreateBucketConfiguration": {"LocationConstraint": aws.region}}
    try:
        aws.call(
            "s3", "create_bucket", Bucket=bucket, **({} if aws.region == "us-east-1" else where)
        )
    except AwsError as error:
        if error.code != "BucketAlreadyOwnedByYou":
            raise
