"""Small templates and blueprints that many tests use."""

VALUE = {
    "Parameters": {"Value": {"Type": "String", "Default": "default"}},
    "Resources": {
        "Thing": {
            "Type": "AWS::SSM::Parameter",
            "Properties": {"Type": "String", "Value": {"Ref": "Value"}},
        }
    },
    "Outputs": {"Value": {"Value": {"Ref": "Value"}}},
}

# Changing Name replaces the table.
TABLE = {
    "Parameters": {"Name": {"Type": "String", "Default": "first"}},
    "Resources": {
        "Table": {"Type": "AWS::DynamoDB::Table", "Properties": {"TableName": {"Ref": "Name"}}}
    },
}

# Changing Image replaces the server, and so its address.
SERVER = {
    "Parameters": {"Image": {"Type": "String"}},
    "Resources": {
        "Server": {"Type": "AWS::EC2::Instance", "Properties": {"ImageId": {"Ref": "Image"}}}
    },
    "Outputs": {"Address": {"Value": {"Fn::GetAtt": ["Server", "PrivateIp"]}}},
}

# An alarm that does not exist fails a bake at once.
FAILING_GATE = {"bake": {"duration": 0, "alarms": ["no-such-alarm"]}}


def waiting(count=1, timeout="PT10M"):
    policy = {"ResourceSignal": {"Count": count, "Timeout": timeout}}
    kind = "AWS::CloudFormation::WaitCondition"
    return {"Resources": {"Wait": {"Type": kind, "CreationPolicy": policy}}}


def value(text, **step):
    return {"template": VALUE, "parameters": {"Value": text}, **step}


def chain(version, **last):
    """a, b and c, each passing the version on to the next."""
    return {
        "a": value(version, tags={"version": version}),
        "b": value("${{ steps.a.outputs.Value }}"),
        "c": value("${{ steps.b.outputs.Value }}", **last),
    }


def values(site, steps="abc"):
    """What the stacks' resources really hold."""
    ssm = site.box.client("ssm")
    names = [site.physical_id(step, "Thing") for step in steps]
    return [ssm.get_parameter(Name=name)["Parameter"]["Value"] for name in names]
