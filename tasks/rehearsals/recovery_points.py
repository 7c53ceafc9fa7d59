"""Finding the newest snapshot that can be restored in one region and account. It only reads."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.arns import Arn
from phasegate.blueprints.language.lookups import SnapshotSource
from phasegate.blueprints.rehearsal.copy import COPY_TAG
from phasegate.tasks.aws.client import Aws

# CloudFormation names a final snapshot `<stack>-snapshot-<resource>-<letters>`.
_OF_A_COPY = re.compile(r"-dr-[0-9a-f]{6}-.*snapshot-", re.IGNORECASE)
_IS_A_COPY = "It is a copy, and AWS gives only its own time. The data in it may be older."
# What EC2 gives as the volume of a snapshot that was copied.
_NO_VOLUME = "vol-ffffffff"


@dataclass(frozen=True)
class RecoveryPoint:
    # What a template takes in order to restore it.
    id: str
    # The time that its data is from.
    taken: float
    doubt: str = ""


def latest_recovery_point(aws: Aws, source: SnapshotSource) -> RecoveryPoint | None:
    if source.rds:
        found = _of_instance(aws, source.rds)
    elif source.rds_cluster:
        found = _of_cluster(aws, source.rds_cluster)
    elif source.ebs:
        found = _of_volume(aws, source.ebs)
    else:
        found = _in_backup(aws, str(source.backup))
    return max(found, key=lambda one: (one.taken, one.id), default=None)


def _is_a_rehearsals(name: str, tags: Sequence[Mapping[str, str]]) -> bool:
    """A copy's own final snapshot is new, and holds old data. It would hide a missed RPO."""
    return bool(_OF_A_COPY.search(name)) or any(tag["Key"] == COPY_TAG for tag in tags)


def _database_snapshots(aws: Aws, source: str, kind: str) -> Iterator[dict[str, Any]]:
    """Anyone can share a snapshot under any name, so only the account in an ARN is trusted."""
    arn = Arn.parse(source) if source.startswith("arn:") else None
    name = (arn.resource.rpartition(":")[2] if arn else source).lower()
    prefix, of = ("DBCluster", "DBCluster") if kind == "cluster" else ("DB", "DBInstance")
    call = "describe_db_cluster_snapshots" if kind == "cluster" else "describe_db_snapshots"
    # The identifier is compared here, since the database itself need not exist in this region.
    for one in aws.items("rds", call, f"{prefix}Snapshots", IncludeShared=arn is not None):
        owner = Arn.parse(one[f"{prefix}SnapshotArn"]).account
        is_shared, own_id = owner != aws.account, one[f"{prefix}SnapshotIdentifier"]
        if one.get(f"{of}Identifier", "").lower() != name or one["Status"] != "available":
            continue
        if _is_a_rehearsals(own_id, one.get("TagList", [])):
            continue
        # A DB instance cannot be restored from a snapshot that is both shared and encrypted.
        if not is_shared or (arn and owner == arn.account and not one.get("Encrypted")):
            yield one | {"Id": one[f"{prefix}SnapshotArn"] if is_shared else own_id}


def _of_instance(aws: Aws, source: str) -> Iterator[RecoveryPoint]:
    for one in _database_snapshots(aws, source, "instance"):
        # SnapshotCreateTime is that of the copying, for a snapshot that was copied here.
        keys = ("SnapshotDatabaseTime", "OriginalSnapshotCreateTime", "SnapshotCreateTime")
        yield RecoveryPoint(one["Id"], min(one[key] for key in keys if key in one).timestamp())


def _of_cluster(aws: Aws, source: str) -> Iterator[RecoveryPoint]:
    for one in _database_snapshots(aws, source, "cluster"):
        doubt = _IS_A_COPY if one.get("SourceDBClusterSnapshotArn") else ""
        yield RecoveryPoint(one["Id"], one["SnapshotCreateTime"].timestamp(), doubt)


def _of_volume(aws: Aws, tags: Mapping[str, str]) -> Iterator[RecoveryPoint]:
    filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]
    for one in aws.items(
        "ec2", "describe_snapshots", "Snapshots", OwnerIds=["self"], Filters=filters
    ):
        is_usable = one["State"] == "completed" and one.get("StorageTier") != "archive"
        if is_usable and not _is_a_rehearsals("", one.get("Tags", [])):
            is_copy = "TransferType" in one or one.get("VolumeId") == _NO_VOLUME
            doubt = _IS_A_COPY if is_copy else ""
            yield RecoveryPoint(one["SnapshotId"], one["StartTime"].timestamp(), doubt)


def _in_backup(aws: Aws, resource: str) -> Iterator[RecoveryPoint]:
    """AWS Backup gives a copy the date of its source."""
    call = "list_recovery_points_by_resource"
    for one in aws.items("backup", call, "RecoveryPoints", ResourceArn=resource):
        arn = Arn.parse(one["RecoveryPointArn"])
        if one["Status"] == "COMPLETED" and not one.get("IsParent") and arn.region == aws.region:
            # A template takes the id of an EBS snapshot or of an image, and not its ARN.
            name = arn.resource.rpartition("/")[2] if arn.service == "ec2" else str(arn)
            yield RecoveryPoint(name, one["CreationDate"].timestamp())
