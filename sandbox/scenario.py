"""How long things take in the sandbox, what is there already, and what goes wrong."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from phasegate.blueprints.durations import Duration
from phasegate.blueprints.language.values import Model
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.syntax.documents import parse
from phasegate.blueprints.syntax.files import read_text

Phase = Literal["create", "update", "delete", "rollback", "drift"]
Caller = Literal["client", "observer", "cloudformation", "instance"]
Service = Literal[
    "cloudformation", "autoscaling", "elb", "elbv2", "sts", "ec2", "s3", "sqs", "sns", "ssm",
    "secretsmanager", "cloudwatch", "iam", "kms", "logs", "dynamodb", "rds", "backup",
]  # fmt: skip
# moto's other services are left out: some, like Lambda and Batch, would start containers.
SERVICES: set[str] = set(get_args(Service))
FaultKind = Literal[
    "error", "drop", "lost_reply", "stale", "expired", "denied", "conflict", "resource"
]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_mapping(value: object) -> object:
    return value if isinstance(value, dict) else {"default": value}


class Behaviour(Model):
    """What an instance does once it is launched."""

    boot: Duration = timedelta(seconds=2)
    configure: Duration = timedelta(seconds=0.5)
    healthy_after: Duration = timedelta(seconds=1)
    """How long a load balancer takes to call it healthy, once it is up and registered."""
    pending: Duration | None = None
    """The time from launch to InService. The default is a quarter of `boot`."""
    drain: Duration = timedelta(0)
    """How long connection draining lasts when its group terminates it."""
    hook: Duration = timedelta(seconds=0.2)
    """How long a lifecycle action takes to be completed. The hook's timeout still applies."""
    fail: Literal["launch", "boot", "configure", "health", "silent"] | None = None
    console: str = ""
    """What its UserData prints, which EC2 shows as part of the console's output."""
    init_retries: bool = True
    """Whether cfn-init tries again when CloudFormation throttles it."""
    real_pauses: bool = False
    """Whether generated bootstrap polls its SSM parameter as seldom as the real script does."""
    startup: Duration = timedelta(0)
    """The time from launch until the image starts its UserData."""
    aws_cli: bool = True
    """Whether it has the AWS CLI once `boot` has run. Only generated bootstrap heeds this."""


class Fault(Model):
    """Something that goes wrong: every time, unless `rate` or `count` limits it."""

    kind: FaultKind
    rate: float = Field(default=1, ge=0, le=1)
    count: int | None = Field(default=None, ge=0)
    after: int = Field(default=0, ge=0)
    """How many matches pass unharmed first."""

    service: Service | None = None
    region: str | None = None
    action: Annotated[list[str], BeforeValidator(_as_list)] = Field(default=["*"])
    caller: Literal["client", "instance"] = "client"
    status: int = Field(default=503, ge=500, le=599)
    age: Duration = timedelta(seconds=5)
    """The oldest reply that a stale read may repeat."""

    resource: str = "*"
    """A logical id or a type."""
    stack: str = "*"
    during: Annotated[list[Phase], BeforeValidator(_as_list)] = Field(default=["create", "update"])
    reason: str = "The scenario made this resource fail."

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        if self.kind == "resource":
            foreign = {"service", "region", "action", "caller", "status", "age"}
        else:
            foreign = {"resource", "stack", "during", "reason"}
        for key in sorted(foreign):
            if getattr(self, key) != Fault.model_fields[key].default:
                raise ValueError(
                    f"'{key}' means nothing to a fault of kind {self.kind}. Remove it."
                )
        return self


class LocalFiles(Model):
    file: Path
    """A file, or a folder with all that is in it. It is relative to the scenario."""

    @field_validator("file")
    @classmethod
    def _exists(cls, file: Path, info: ValidationInfo) -> Path:
        if not os.path.exists(found := (info.context or Path()) / file):
            raise ValueError(f"There is nothing at {found}. Give a path from this file's folder.")
        return found.absolute()


def _as_content(value: object, info: ValidationInfo) -> str | LocalFiles:
    return (
        value if isinstance(value, str) else LocalFiles.model_validate(value, context=info.context)
    )


def _as_bucket_address(address: str) -> str:
    if not re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/.*)?", address):
        raise ValueError("Write it like s3://bucket/key, or s3://bucket/prefix/ for a folder.")
    return address


Address = Annotated[str, AfterValidator(_as_bucket_address)]
Content = Annotated[str | LocalFiles, PlainValidator(_as_content)]


class Snapshot(Model):
    """A snapshot, or a recovery point in AWS Backup."""

    id: str
    kind: Literal["rds", "rds_cluster", "ebs", "backup"] = "rds"
    of: str = ""
    """The database's identifier, or the ARN of the resource that is backed up."""
    tags: dict[str, str] = Field(default={})
    age: Duration = timedelta(0)
    """How old its data is."""
    copied: Duration | None = None
    """How long ago it was copied here, if it is a copy."""
    is_complete: bool = True
    region: str | None = None
    """The default is every region."""
    account: str | None = None
    """Its owner. The default is the sandbox's own account."""
    shared: bool = False
    """Whether its owner shares it with every other account."""
    encrypted: bool = False


class Existing(Model):
    """What the sandbox's own account holds beforehand, in every region."""

    parameters: dict[str, str] = Field(default={})
    secure_parameters: dict[str, str] = Field(default={})
    secrets: dict[str, str] = Field(default={})
    exports: dict[str, str] = Field(default={})
    outputs: dict[str, dict[str, str]] = Field(default={})
    """By the name of a stack, which has nothing else."""
    objects: dict[Address, Content] = Field(default={})
    """In S3: a text, or `{file: path}`."""
    snapshots: list[Snapshot] = Field(default=[])


class Scenario(Model):
    seed: int = 1
    resource_time: Annotated[dict[str, Duration], BeforeValidator(_as_mapping)] = Field(default={})
    """One duration, or several: by `stack/LogicalId`, logical id, stack, type or `default`."""
    change_set_time: Duration = timedelta(seconds=0.02)
    call_time: Duration = timedelta(seconds=0.004)
    """In virtual time, how long an API call takes on average."""
    session_time: Duration | None = None
    """How long an assumed role's credentials last, whatever the caller asks for."""
    instances: dict[str, Behaviour] = Field(default={})
    """A key is `default`, a logical id or an image id. Each overrides those before it."""
    throttle: dict[Service, Annotated[float, Field(gt=0)]] = Field(default={})
    """Calls a second, by service, for each account and region."""
    existing: Existing = Existing()
    faults: list[Fault] = Field(default=[])

    def seconds_for(self, stack: str, logical_id: str, kind: str) -> float:
        for key in (f"{stack}/{logical_id}", logical_id, stack, kind, "default"):
            if key in self.resource_time:
                return self.resource_time[key].total_seconds()
        return 0.2

    def behaviour(self, logical_id: str, image: str) -> Behaviour:
        chosen: dict[str, Any] = {}
        for key in ("default", logical_id, image):
            if layer := self.instances.get(key):
                chosen |= {name: getattr(layer, name) for name in layer.model_fields_set}
        return Behaviour(**chosen)


def load_scenario(path: Path | str) -> Scenario:
    """Read a scenario file, or raise InputError with all that is wrong in it."""
    document = parse(read_text(Path(path)), str(path))
    problems = list(document.duplicates)
    try:
        data = {} if document.data is None else document.data
        scenario = Scenario.model_validate(data, context=Path(path).parent)
    except ValidationError as invalid:
        for error in invalid.errors():
            problems.append(Problem(str(path), document.line(*error["loc"]), *_explain(error)))
    if problems:
        raise InputError(*problems)
    return scenario


def _explain(error: Any) -> tuple[str, str]:
    place = error["loc"]
    where = ".".join(str(part) for part in place if part != "[key]") or "The scenario"
    if error["type"] == "extra_forbidden":
        sections: dict[str, type[BaseModel]] = {
            "instances": Behaviour,
            "faults": Fault,
            "existing": Existing,
        }
        inner: dict[str, type[BaseModel]] = {"objects": LocalFiles, "snapshots": Snapshot}
        is_inner = place[0] == "existing" and len(place) > 2 and place[1] in inner
        owner = inner[place[1]] if is_inner else sections.get(place[0], Scenario)
        return f"Unknown key '{place[-1]}'.", suggest(str(place[-1]), owner.model_fields)
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{where} cannot be '{error['input']}'.", suggest(str(error["input"]), choices)
    if error["type"] == "missing":
        kinds = f"Choose from: {', '.join(get_args(FaultKind))}."
        return f"{where} is missing.", kinds if place[-1] == "kind" else "Add it."
    if error["type"] == "value_error":
        return f"{where}: {error['ctx']['error']}", ""
    if error["type"] in ("model_type", "dict_type"):
        return f"{where} is not a mapping.", "Write it as keys and values."
    return f"{where} cannot be {error['input']!r}.", f"{error['msg']}."
