"""A project as a handful of choices. An edit changes one of them, and shrinking undoes them."""

from dataclasses import dataclass, fields
from typing import Literal, get_args, get_type_hints

Roll = Literal[
    "rollout",
    "max_unavailable",
    "signalling policy",
    "supervised policy",
    "replacing policy",
    "refresh policy",
    "thrifty policy",
    "careless policy",
    "policy taken over",
    "hasty refresh policy",
    "root volume policy",
    "nobody",
]
Link = Literal[
    "none",
    "output",
    "output left out",
    "export",
    "another export",
    "SSM parameter",
    "dynamic reference",
    "stack output",
]
Policies = Literal["one for both", "renamed", "split", "swapped", "in giver", "in taker"]


@dataclass(frozen=True)
class Design:
    """Each default is the plainest choice. `project.py` turns a design into files."""

    # `store` says that it is renamed from `app`, and `shop` does not.
    name: Literal["app", "shop", "store"] = "app"
    # Whether environments are told apart by an input, or listed under `environments`.
    named_environments: bool = False
    on_failure: Literal["stop", "rollback"] = "stop"
    # Whether every step assumes a role in another account.
    role: bool = False

    # The step `net`, whose one stack all environments share, and a value in it.
    shared: bool = False
    shared_value: Literal["a", "b", "c"] = "a"

    # The step `db`: a server with generated bootstrap. A new image replaces the server.
    database: bool = False
    database_image: Literal["1", "2", "3"] = "1"
    # Whether `db` has a table, and the table's name. A new name replaces it.
    table: Literal["none", "first", "second"] = "none"
    # Whether `db` takes a password, and whether `web` is given an output that holds it: in a NoEcho
    # parameter, or openly, in one that it gives back as an output.
    password: Literal["none", "kept", "passed on", "passed on openly"] = "none"

    # The step `web`: a group behind a load balancer, whose image is the release.
    web: bool = True
    # Where stacks have their default names, `front` says that it is renamed from `web`.
    web_step: Literal["web", "front"] = "web"
    size: Literal[2, 3, 4] = 2
    fixed_capacity: bool = False
    roll: Roll = "rollout"
    # Scheduled actions that grow the group on the hour and shrink it at half past, and whether the
    # UpdatePolicy tells CloudFormation to leave their sizes alone.
    schedule: Literal["none", "hourly", "hourly, left alone"] = "none"
    hook: Literal["none", "launch", "termination"] = "none"
    bootstrap: bool = False
    gate: bool = False
    protect: bool = False
    # Under a roll in phasegate's own batches: whether a failed instance is kept, and what stands
    # between two batches.
    keep_failed: bool = False
    between: Literal["none", "a bake", "an approval"] = "none"
    # A second group in `web`, behind a target group of its own, and how it stands to the first.
    workers: Literal["none", "beside", "after"] = "none"

    # The step `queues`, with two queues, and where their policies are.
    queues: bool = False
    policies: Policies = "one for both"
    strategy: Literal["handover", "detach-attach"] = "handover"

    # The steps `source` and `reader`, and how a value gets from the one to the other.
    link: Link = "none"
    link_value: Literal["a", "b", "c"] = "a"
    # Whether it is the address of a topic that a new value replaces, and so is known only later.
    link_is_address: bool = False
    # Whether a new value replaces a resource of the reader's.
    link_replaces: bool = False
    # Which of the two has a parameter with a fixed name, and under which logical id.
    named: Literal["none", "in source", "renamed", "in reader", "in both"] = "none"

    # The step `extra`, with one parameter that holds the release, and where it is.
    extra: Literal["none", "here", "eu-west-1", "another account"] = "none"
    extra_when: Literal["always", "in prod", "never"] = "always"

    # The step `code`, whose local nested template has a function with the release in its code, and
    # where an action runs once for each release: in that step, or in the step `migrate` after it.
    code: Literal["none", "alone", "with an action", "before an action"] = "none"

    # Whether `web` looks its image up in SSM, where the release has been put, or is given it.
    image_in_ssm: bool = False

    # How `waves` orders the three environments. It needs named ones, and the step `extra`.
    waves: Literal["none", "one by one", "two at once", "two in turn"] = "none"

    # The step `data`, which a rehearsal restores, and how the newest snapshot stands to the RPO.
    snapshot: Literal["none", "fresh", "stale"] = "none"
    # Whether someone pauses each command for ten minutes, soon after it has begun.
    paused: bool = False

    def __str__(self) -> str:
        chosen = [f"{key}={getattr(self, key)}" for key in unusual_choices(self)]
        return ", ".join(chosen) or "the plainest"


def unusual_choices(design: Design) -> list[str]:
    return [one.name for one in fields(design) if getattr(design, one.name) != one.default]


# Every value that each choice can take.
CHOICES: dict[str, tuple[object, ...]] = {
    key: get_args(kind) or (False, True) for key, kind in get_type_hints(Design).items()
}
