"""Which properties of a resource name it, and which attach it to something else."""

import re
from typing import Literal

Scope = Literal["region", "account", "world"]


def _table(text: str) -> dict[str, tuple[str, ...]]:
    rows = (line.split() for line in text.strip().splitlines())
    return {f"AWS::{kind}": tuple(properties) for kind, *properties in rows}


# Beside these, `<Type>Name` counts for every type: QueueName for AWS::SQS::Queue.
_NAMES = _table("""
    Athena::WorkGroup Name
    CloudFront::Distribution DistributionConfig.Aliases
    CloudFront::Function Name
    CloudTrail::Trail TrailName
    CloudWatch::CompositeAlarm AlarmName
    CodeBuild::Project Name
    CodePipeline::Pipeline Name
    Cognito::UserPoolDomain Domain
    ApiGateway::DomainName DomainName
    ApiGatewayV2::DomainName DomainName
    DocDB::DBCluster DBClusterIdentifier
    DynamoDB::GlobalTable TableName
    EC2::KeyPair KeyName
    ElastiCache::CacheCluster ClusterName
    ElastiCache::ReplicationGroup ReplicationGroupId
    ElastiCache::SubnetGroup CacheSubnetGroupName
    ElasticLoadBalancingV2::LoadBalancer Name
    ElasticLoadBalancingV2::TargetGroup Name
    Events::EventBus Name
    Events::Rule Name
    Glue::Job Name
    Kinesis::Stream Name
    Neptune::DBCluster DBClusterIdentifier
    RDS::DBCluster DBClusterIdentifier
    RDS::DBInstance DBInstanceIdentifier
    Redshift::Cluster ClusterIdentifier
    Scheduler::Schedule Name
    SecretsManager::Secret Name
    Serverless::SimpleTable TableName
    Serverless::StateMachine Name
    SSM::Document Name
    SSM::Parameter Name
    WAFv2::WebACL Name
""")
# For these types, `<Type>Name` is unique only within a parent, or need not be unique at all.
_LOCAL_NAMES = frozenset(
    f"AWS::{kind}"
    for kind in (
        "ApiGateway::Stage",
        "ApiGatewayV2::Stage",
        "AutoScaling::LifecycleHook",
        "Cognito::UserPool",
        "ECS::Service",
        "IAM::Policy",
        "Logs::LogStream",
    )
)
_WORLDWIDE = (
    "AWS::S3::Bucket",
    "AWS::CloudFront::Distribution",
    "AWS::Cognito::UserPoolDomain",
    "AWS::ApiGateway::DomainName",
)
_ACCOUNT_WIDE = ("AWS::IAM::", "AWS::CloudFront::", "AWS::CloudWatch::Dashboard")
_SERVICES = {
    "AWS::Serverless::Function": "lambda",
    "AWS::Serverless::SimpleTable": "dynamodb",
    "AWS::Serverless::StateMachine": "states",
    "stepfunctions": "states",
    "kinesisfirehose": "firehose",
}
_SCALED = {"table": "dynamodb", "service": "ecs", "function": "lambda", "cluster": "rds"}

# Creating or deleting one of these changes, joins or drains what the properties name.
ATTACHMENTS = _table("""
    ApiGateway::BasePathMapping DomainName
    ApiGatewayV2::ApiMapping DomainName
    ApplicationAutoScaling::ScalableTarget ResourceId
    AutoScaling::AutoScalingGroup LoadBalancerNames TargetGroupARNs
    AutoScaling::LifecycleHook AutoScalingGroupName
    AutoScaling::ScalingPolicy AutoScalingGroupName
    AutoScaling::ScheduledAction AutoScalingGroupName
    CloudFormation::CustomResource ServiceToken
    EC2::EIPAssociation AllocationId EIP InstanceId
    EC2::NetworkAclEntry NetworkAclId
    EC2::Route RouteTableId
    EC2::SecurityGroupEgress GroupId
    EC2::SecurityGroupIngress GroupId GroupName
    EC2::SubnetRouteTableAssociation SubnetId
    EC2::VolumeAttachment VolumeId InstanceId
    ECS::Service Cluster LoadBalancers.TargetGroupArn
    ElasticLoadBalancingV2::Listener LoadBalancerArn
    ElasticLoadBalancingV2::ListenerRule ListenerArn
    Events::EventBusPolicy EventBusName
    Events::Rule Targets.Arn
    IAM::GroupPolicy GroupName
    IAM::ManagedPolicy Groups Roles Users
    IAM::Policy Groups Roles Users
    IAM::RolePolicy RoleName
    IAM::UserPolicy UserName
    IAM::UserToGroupAddition GroupName Users
    Lambda::EventSourceMapping EventSourceArn FunctionName
    Lambda::Permission FunctionName
    Logs::SubscriptionFilter LogGroupName
    RDS::DBInstance DBClusterIdentifier SourceDBInstanceIdentifier
    Route53::RecordSet HostedZoneId HostedZoneName
    Route53::RecordSetGroup HostedZoneId HostedZoneName
    S3::BucketPolicy Bucket
    Scheduler::Schedule Target.Arn
    SecretsManager::ResourcePolicy SecretId
    SecretsManager::RotationSchedule SecretId
    SecretsManager::SecretTargetAttachment SecretId
    SNS::Subscription TopicArn Endpoint
    SNS::TopicInlinePolicy TopicArn
    SNS::TopicPolicy Topics
    SQS::QueueInlinePolicy Queue
    SQS::QueuePolicy Queues
    WAFv2::WebACLAssociation ResourceArn
""")


def naming_properties(kind: str) -> tuple[str, ...]:
    if kind in _LOCAL_NAMES or not kind.startswith("AWS::"):
        return ()
    return tuple(dict.fromkeys((*_NAMES.get(kind, ()), f"{kind.rpartition('::')[2]}Name")))


def attaching_properties(kind: str) -> tuple[str, ...]:
    return ("ServiceToken",) if kind.startswith("Custom::") else ATTACHMENTS.get(kind, ())


def service_of(kind: str) -> str:
    """The service of a resource type, as an ARN spells it."""
    service = "".join(kind.split("::")[1:2]).lower().removesuffix("v2")
    return _SERVICES.get(kind) or _SERVICES.get(service, service)


def target_service(kind: str, target: str) -> str:
    """The service of what a resource of this kind attaches to."""
    if named := re.match(r"arn:[\w-]+:([\w-]+):|https://(sqs)\.", target):
        return named[1] or named[2]
    if kind == "AWS::ApplicationAutoScaling::ScalableTarget":
        return _SCALED.get(re.split("[/:]", target)[0], "")
    return service_of(kind)


def scope_of(kind: str) -> Scope:
    """Where the name of a resource of this type must be unique."""
    if kind in _WORLDWIDE:
        return "world"
    return "account" if kind.startswith(_ACCOUNT_WIDE) else "region"
