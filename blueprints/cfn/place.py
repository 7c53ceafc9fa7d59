"""Where a stack is deployed, and the pseudo parameters that follow from that."""

from dataclasses import dataclass

from phasegate.blueprints.arns import Arn


@dataclass(frozen=True)
class Place:
    """A part that is None is not known."""

    partition: str | None = None
    account: str | None = None
    region: str | None = None
    stack: str | None = None

    @property
    def pseudo_parameters(self) -> dict[str, str]:
        """The values of the pseudo parameters that are known here."""
        values = {
            "AWS::Partition": self.partition,
            "AWS::AccountId": self.account,
            "AWS::Region": self.region,
            "AWS::StackName": self.stack,
            "AWS::URLSuffix": self._url_suffix,
        }
        return {name: value for name, value in values.items() if value is not None}

    def arn(self, service: str, resource: str) -> str:
        """The ARN of a resource here. An unknown part is IAM's wildcard."""
        partition, region, account = self.partition or "*", self.region or "*", self.account or "*"
        if service == "s3":  # A bucket's name is unique in its partition.
            region = account = ""
        elif service == "iam":
            region = ""
        return str(Arn(partition, service, region, account, resource))

    @property
    def _url_suffix(self) -> str | None:
        if self.partition is None:
            return None
        return "amazonaws.com.cn" if self.partition == "aws-cn" else "amazonaws.com"
