"""The listings of a scenario's snapshots in RDS, EBS and AWS Backup. Nothing can change one."""

from datetime import datetime, timedelta

from phasegate.runtime.clock import utc_now
from phasegate.sandbox.cloud import Region, action
from phasegate.sandbox.scenario import Snapshot
from phasegate.sandbox.wire import Json, page

# Small, so that a caller who reads only the first page is found out.
_PAGE = 20


def _visible(region: Region, kind: str, *, with_shared: bool = False) -> list[Snapshot]:
    return [
        one
        for one in region.cloud.scenario.existing.snapshots
        if one.kind == kind and one.region in (None, region.name)
        if _owner(region, one) == region.account or (with_shared and one.shared)
    ]


def _owner(region: Region, snapshot: Snapshot) -> str:
    return snapshot.account or region.cloud.account


def _ago(age: timedelta) -> datetime:
    return utc_now() - age


def _created(snapshot: Snapshot) -> datetime:
    """A copy is created when it is copied."""
    return _ago(snapshot.age if snapshot.copied is None else snapshot.copied)


def _tags(snapshot: Snapshot) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in snapshot.tags.items()]


def _in_rds(region: Region, params: Json, kind: str, prefix: str) -> list[tuple[Snapshot, Json]]:
    resource = "cluster-snapshot" if kind == "rds_cluster" else "snapshot"
    found = []
    for one in _visible(region, kind, with_shared=bool(params.get("IncludeShared"))):
        owner = _owner(region, one)
        arn = f"arn:aws:rds:{region.name}:{owner}:{resource}:{one.id}"
        described = {
            f"{prefix}SnapshotIdentifier": one.id if owner == region.account else arn,
            f"{prefix}SnapshotArn": arn,
            "Status": "available" if one.is_complete else "creating",
            "SnapshotCreateTime": _created(one) if one.is_complete else None,
            "TagList": _tags(one),
        }
        found.append((one, described))
    return found


def _rds_page(key: str, described: list[Json], params: Json) -> Json:
    found, marker = page(described, {"NextToken": params.get("Marker")}, _PAGE)
    return {key: found, "Marker": marker}


@action("rds", "DescribeDBSnapshots")
def describe_db_snapshots(region: Region, params: Json) -> Json:
    described = [
        fields
        | {
            "DBInstanceIdentifier": one.of,
            "OriginalSnapshotCreateTime": _ago(one.age),
            "Encrypted": one.encrypted,
        }
        for one, fields in _in_rds(region, params, "rds", "DB")
        if params.get("DBInstanceIdentifier") in (None, one.of)
    ]
    return _rds_page("DBSnapshots", described, params)


@action("rds", "DescribeDBClusterSnapshots")
def describe_db_cluster_snapshots(region: Region, params: Json) -> Json:
    source = f"arn:aws:rds:us-east-1:{region.account}:cluster-snapshot:source"
    described = [
        fields
        | {
            "DBClusterIdentifier": one.of,
            "SourceDBClusterSnapshotArn": None if one.copied is None else source,
            "StorageEncrypted": one.encrypted,
        }
        for one, fields in _in_rds(region, params, "rds_cluster", "DBCluster")
        if params.get("DBClusterIdentifier") in (None, one.of)
    ]
    return _rds_page("DBClusterSnapshots", described, params)


@action("ec2", "DescribeSnapshots")
def describe_snapshots(region: Region, params: Json) -> Json:
    wanted = {one["Name"].removeprefix("tag:"): one["Values"] for one in params.get("Filters", [])}
    described = [
        {
            "SnapshotId": one.id,
            "State": "completed" if one.is_complete else "pending",
            "StartTime": _created(one),
            "VolumeId": "vol-0123456789abcdef0" if one.copied is None else "vol-ffffffff",
            "OwnerId": _owner(region, one),
            "Tags": _tags(one),
        }
        for one in _visible(region, "ebs", with_shared="OwnerIds" not in params)
        if all(one.tags.get(key) in values for key, values in wanted.items())
    ]
    found, token = page(described, params, _PAGE)
    return {"Snapshots": found, "NextToken": token}


@action("backup", "ListRecoveryPointsByResource")
def list_recovery_points(region: Region, params: Json) -> Json:
    def arn(name: str) -> str:
        if name.startswith("snap-"):
            return f"arn:aws:ec2:{region.name}::snapshot/{name}"
        return region.arn("backup", f"recovery-point:{name}")

    described = [
        {
            "RecoveryPointArn": arn(one.id),
            "CreationDate": _ago(one.age),
            "Status": "COMPLETED" if one.is_complete else "PARTIAL",
        }
        for one in _visible(region, "backup")
        if one.of == params["ResourceArn"]
    ]
    found, token = page(described, params, _PAGE)
    return {"RecoveryPoints": found, "NextToken": token}
