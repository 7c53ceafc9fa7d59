"""The shapes of the ids and ARNs that stand-ins get, since a parameter's pattern may test them."""

import uuid

from phasegate.sandbox.cloud import Region

# By type, without `AWS::`. `{arn}` is an ARN up to its resource. `{name}` is the resource's name,
# and the other fields are random.
_PHYSICAL_IDS = {
    "EC2::CustomerGateway": "cgw-{hex}",
    "EC2::EgressOnlyInternetGateway": "eigw-{hex}",
    "EC2::EIP": "203.0.113.{byte}",
    "EC2::InternetGateway": "igw-{hex}",
    "EC2::NatGateway": "nat-{hex}",
    "EC2::NetworkAcl": "acl-{hex}",
    "EC2::NetworkInterface": "eni-{hex}",
    "EC2::PrefixList": "pl-{hex}",
    "EC2::RouteTable": "rtb-{hex}",
    "EC2::SecurityGroup": "sg-{hex}",
    "EC2::TransitGateway": "tgw-{hex}",
    "EC2::Volume": "vol-{hex}",
    "EC2::VPCEndpoint": "vpce-{hex}",
    "EC2::VPCPeeringConnection": "pcx-{hex}",
    "EC2::VPNGateway": "vgw-{hex}",
    "EFS::AccessPoint": "fsap-{hex}",
    "EFS::FileSystem": "fs-{hex}",
    "EFS::MountTarget": "fsmt-{hex}",
    "ApiGateway::RestApi": "{hex:.10}",
    "ApiGatewayV2::Api": "{hex:.10}",
    "CertificateManager::Certificate": "{arn}certificate/{uuid}",
    "CloudFront::CloudFrontOriginAccessIdentity": "E{HEX:.13}",
    "CloudFront::Distribution": "E{HEX:.13}",
    "CloudFront::OriginAccessControl": "E{HEX:.13}",
    "Cognito::IdentityPool": "{region}:{uuid}",
    "Cognito::UserPool": "{region}_{hex:.9}",
    "ECS::Service": "{arn}service/default/{name}",
    "ECS::TaskDefinition": "{arn}task-definition/{name}:1",
    "IAM::ManagedPolicy": "{arn}policy/{name}",
    "KMS::Key": "{uuid}",
    "Lambda::Alias": "{arn}function:{name}:live",
    "Lambda::LayerVersion": "{arn}layer:{name}:1",
    "Lambda::Version": "{arn}function:{name}:1",
    "Route53::HostedZone": "Z{HEX}",
    "SecretsManager::Secret": "{arn}secret:{name}-{hex:.6}",
    "StepFunctions::StateMachine": "{arn}stateMachine:{name}",
}
# Where an ARN's resource is not `type/id`.
_ARN_RESOURCES = {
    "CloudWatch::Alarm": "alarm:{}",
    "DynamoDB::Table": "table/{}",
    "EFS::AccessPoint": "access-point/{}",
    "EFS::FileSystem": "file-system/{}",
    "IAM::InstanceProfile": "instance-profile/{}",
    "Lambda::Function": "function:{}",
    "Logs::LogGroup": "log-group:{}:*",
    "RDS::DBCluster": "cluster:{}",
    "RDS::DBInstance": "db:{}",
}
_SERVICES = {
    "certificatemanager": "acm",
    "cognito": "cognito-idp",
    "efs": "elasticfilesystem",
    "stepfunctions": "states",
}


def shaped_id(region: Region, kind: str, name: str) -> str:
    """The physical id of a resource of this type and name."""
    short = kind.removeprefix("AWS::")
    is_ec2 = short.startswith("EC2::")
    form = _PHYSICAL_IDS.get(short, f"{short[5:].lower()}-{{hex}}" if is_ec2 else None)
    if form is None:
        return name
    drawn = region.cloud.new_id(32)
    return form.format(
        arn=_arn(region, kind, ""),
        name=name,
        region=region.name,
        hex=drawn[:17],
        HEX=drawn[:17].upper(),
        uuid=uuid.UUID(drawn),
        byte=int(drawn[:2], 16),
    )


def shaped_arn(region: Region, kind: str, physical_id: str) -> str:
    if physical_id.startswith("arn:"):
        return physical_id
    usual = f"{kind.rpartition('::')[2].lower()}/{{}}"
    return _arn(
        region, kind, _ARN_RESOURCES.get(kind.removeprefix("AWS::"), usual).format(physical_id)
    )


def _arn(region: Region, kind: str, resource: str) -> str:
    service = kind.lower().split("::")[-2]
    where = "" if service in ("iam", "cloudfront") else region.name
    return f"arn:aws:{_SERVICES.get(service, service)}:{where}:{region.account}:{resource}"
