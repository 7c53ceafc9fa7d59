"""A folder with a blueprint and small templates, for tests of the language."""

from textwrap import dedent

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError

TEMPLATES = {
    "any.yaml": """\
        # A comment that a rewrite would lose.
        Parameters:
          Value: {Type: String, Default: ""}
          Password: {Type: String, NoEcho: true, Default: "", MinLength: 8}
          Size: {Type: Number, Default: 1, MinValue: 1, MaxValue: 9}
          Tier: {Type: String, Default: web, AllowedValues: [web, worker]}
          Code: {Type: String, Default: a, AllowedPattern: "[a-z]+"}
        Conditions:
          Never: !Equals [a, b]
        Resources:
          Server: {Type: AWS::EC2::Instance}
          Other: {Type: AWS::EC2::Instance}
          Follower: {Type: AWS::EC2::Instance, DependsOn: Server}
          Group: {Type: AWS::AutoScaling::AutoScalingGroup}
          Targets: {Type: AWS::ElasticLoadBalancingV2::TargetGroup}
          Jobs: {Type: AWS::SQS::Queue}
          Database: {Type: AWS::RDS::DBInstance, Condition: Never}
          Wait: {Type: AWS::CloudFormation::WaitCondition}
        Outputs:
          Address: {Value: !GetAtt Server.PrivateIp}
        """,
    "required.yaml": """\
        Parameters:
          Subnet: {Type: String}
        Resources:
          Jobs: {Type: AWS::SQS::Queue}
        """,
    "run.sh": "true\n",
}


class Project:
    def __init__(self, folder):
        self.folder = folder
        for name, text in TEMPLATES.items():
            self.write(name, text)

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(dedent(text), encoding="utf-8")
        return file

    def blueprint(self, body):
        """The body starts on line 3."""
        return self.write("blueprint.yaml", "version: 1\nname: shop\n" + dedent(body))

    def load(self, body, inputs=None, **options):
        return load(self.blueprint(body), inputs, **options)

    def problems(self, body, inputs=None, **options):
        with pytest.raises(InputError) as raised:
            self.load(body, inputs, **options)
        return raised.value.problems

    def problem(self, body, inputs=None, **options):
        problems = self.problems(body, inputs, **options)
        assert len(problems) == 1, "\n".join(map(str, problems))
        return str(problems[0])
