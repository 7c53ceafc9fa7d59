"""Which properties cannot change without a new physical resource."""

from phasegate.sandbox.wire import Json

_CREATE_ONLY = {
    "AutoScaling::AutoScalingGroup": "AutoScalingGroupName InstanceId",
    "CloudWatch::Alarm": "AlarmName",
    "DynamoDB::Table": "TableName KeySchema LocalSecondaryIndexes",
    "EC2::Instance": "ImageId AvailabilityZone SubnetId KeyName LaunchTemplate NetworkInterfaces "
    "PrivateIpAddress SecurityGroups PlacementGroupName CpuOptions BlockDeviceMappings",
    "EC2::LaunchTemplate": "LaunchTemplateName",
    "EC2::SecurityGroup": "GroupDescription GroupName VpcId",
    "EC2::Subnet": "AvailabilityZone CidrBlock VpcId",
    "EC2::VPC": "CidrBlock",
    "EC2::Volume": "AvailabilityZone SnapshotId",
    "ECR::Repository": "RepositoryName",
    "ECS::Cluster": "ClusterName",
    "EFS::FileSystem": "Encrypted KmsKeyId PerformanceMode AvailabilityZoneName",
    "ElastiCache::CacheCluster": "ClusterName Engine CacheSubnetGroupName Port",
    "ElasticLoadBalancing::LoadBalancer": "LoadBalancerName Scheme",
    "ElasticLoadBalancingV2::Listener": "LoadBalancerArn",
    "ElasticLoadBalancingV2::ListenerRule": "ListenerArn",
    "ElasticLoadBalancingV2::LoadBalancer": "Name Scheme Type",
    "ElasticLoadBalancingV2::TargetGroup": "Name Port Protocol ProtocolVersion TargetType VpcId",
    "IAM::InstanceProfile": "InstanceProfileName Path",
    "IAM::Role": "RoleName Path",
    "Kinesis::Stream": "Name",
    "Lambda::Function": "FunctionName PackageType",
    "Logs::LogGroup": "LogGroupName",
    "RDS::DBCluster": "DBClusterIdentifier DatabaseName DBSubnetGroupName Engine EngineMode "
    "KmsKeyId MasterUsername SnapshotIdentifier StorageEncrypted",
    "RDS::DBInstance": "DBInstanceIdentifier DBName DBClusterIdentifier DBSubnetGroupName Engine "
    "CharacterSetName KmsKeyId MasterUsername DBSnapshotIdentifier StorageEncrypted",
    "S3::Bucket": "BucketName",
    "SecretsManager::Secret": "Name",
    "SNS::Topic": "TopicName FifoTopic",
    "SQS::Queue": "QueueName FifoQueue",
    "SQS::QueueInlinePolicy": "Queue",
    "SSM::Parameter": "Name",
}
_LAUNCH_SOURCES = (
    "LaunchConfigurationName",
    "LaunchTemplate",
    "MixedInstancesPolicy",
    "VPCZoneIdentifier",
)


def changed_properties(old: Json, new: Json) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def replacing_properties(kind: str, old: Json, new: Json, policies: Json) -> list[str]:
    changed = changed_properties(old, new)
    if kind == "AWS::AutoScaling::LaunchConfiguration":
        return changed
    fixed = _CREATE_ONLY.get(kind.removeprefix("AWS::"), "").split()
    replacing = (policies.get("UpdatePolicy") or {}).get("AutoScalingReplacingUpdate") or {}
    if str(replacing.get("WillReplace")).lower() == "true":
        fixed += _LAUNCH_SOURCES
    return [name for name in changed if name in fixed]
