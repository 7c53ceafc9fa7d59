"""The state of one sandbox, and of each of its regions.

All of it is used from one event loop, so nothing here needs a lock.
"""

from __future__ import annotations

import asyncio
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from phasegate.runtime import clock
from phasegate.sandbox.faults import Faults, Hold, error_for
from phasegate.sandbox.inbox import Handle
from phasegate.sandbox.moto_backend import MotoBackend
from phasegate.sandbox.parameter_tiers import check_tier
from phasegate.sandbox.records import Call, Moment, StandIn
from phasegate.sandbox.scenario import Caller, Scenario
from phasegate.sandbox.wire import AwsError, Json, not_modelled

T = TypeVar("T")
Handler = Callable[["Region", Json], Json]
Preparation = Callable[["Region"], None]
MODELLED = {"cloudformation", "autoscaling", "elb", "elbv2", "sts", "rds", "backup"}
_HANDLERS: dict[tuple[str, str], Handler] = {}
_PREPARATIONS: dict[str, Preparation] = {}
_CAUSE: ContextVar[Call | None] = ContextVar("cause", default=None)


def action(service: str, name: str) -> Callable[[Handler], Handler]:
    """Answer an API action from the sandbox's own model instead of moto's."""

    def register(handler: Handler) -> Handler:
        _HANDLERS[service, name] = handler
        return handler

    return register


def before_calls(service: str) -> Callable[[Preparation], Preparation]:
    """Prepare a region before each call to a service there."""
    return lambda prepare: _PREPARATIONS.setdefault(service, prepare)


class Cloud:
    def __init__(self, scenario: Scenario, account: str, url: str, moto: MotoBackend) -> None:
        self.account, self.url, self.moto = account, url, moto
        self.faults = Faults(scenario)
        self.witnesses: list[Callable[[Call | Moment], None]] = []
        """Each sees every call and moment as it is recorded, with the cloud as it then is."""
        self.calls: list[Call] = []
        self.timeline: list[Moment] = []
        self.stand_ins: dict[StandIn, None] = {}
        self.secrets: set[str] = set()
        self.holds: list[Hold] = []
        self.handles: dict[str, Handle] = {}
        self.serials = itertools.count(1)
        self._regions: dict[tuple[str, str], Region] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def scenario(self) -> Scenario:
        return self.faults.scenario

    def region(self, account: str, name: str) -> Region:
        if (account, name) not in self._regions:
            self._regions[account, name] = Region(self, account, name)
        return self._regions[account, name]

    @property
    def regions(self) -> list[Region]:
        return list(self._regions.values())

    @property
    def cause(self) -> Call | None:
        """The call from outside that led to what is happening now, however long ago it was."""
        return _CAUSE.get()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # The loop holds tasks only weakly.
        task.add_done_callback(self._tasks.discard)
        return task

    def new_id(self, length: int = 17) -> str:
        text = f"{self.scenario.seed}/{self.account}/{next(self.serials)}"
        return hashlib.sha256(text.encode()).hexdigest()[:length]

    @contextmanager
    def logged(self, call: Call) -> Iterator[None]:
        # The tasks and timers that the call starts inherit this.
        cause = _CAUSE.set(call if call.caller in ("client", "observer") else self.cause)
        try:
            yield
        except AwsError as error:
            call.outcome = error.code
            raise
        finally:
            self.calls.append(call)
            self.show(call)
            _CAUSE.reset(cause)

    def show(self, record: Call | Moment) -> None:
        for witness in self.witnesses:
            witness(record)


class Region:
    """What one account holds in one region."""

    def __init__(self, cloud: Cloud, account: str, name: str) -> None:
        self.cloud, self.account, self.name = cloud, account, name
        self.tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """The modelled services' state. Each table has one typed accessor, such as `groups_in`."""

    def arn(self, service: str, resource: str) -> str:
        return f"arn:aws:{service}:{self.name}:{self.account}:{resource}"

    def record(self, kind: Any, what: str, **details: Any) -> None:
        """Add a moment to the timeline."""
        moment = Moment(clock.now(), self.account, self.name, kind, what, **details)
        self.cloud.timeline.append(moment)
        self.cloud.show(moment)

    def call(self, caller: Caller, service: str, name: str, /, **params: Any) -> Json:
        """Make and log a call for CloudFormation or an instance. Faults strike only instances."""
        call = Call(clock.now(), caller, self.account, self.name, service, name, params)
        with self.cloud.logged(call):
            self.cloud.faults.throttle(call)
            if fault := self.cloud.faults.for_call(call):
                call.fault = fault.kind
                raise error_for(fault, call, "query")
            result = self.answer(service, name, params)
            if result is None:
                result = self.cloud.moto.call(self.account, self.name, service, name, params)
            return result

    def answer(self, service: str, name: str, params: Json) -> Json | None:
        """The sandbox's own answer, or None where moto is to give it."""
        if prepare := _PREPARATIONS.get(service):
            prepare(self)
        if handler := _HANDLERS.get((service, name)):
            return handler(self, params)
        if service in MODELLED:
            raise not_modelled(service, name)
        if (service, name) == ("sns", "Subscribe") and params.get("Protocol") != "sqs":
            # moto would deliver to an HTTP endpoint for real.
            raise not_modelled(service, "Subscribe, other than for a queue")
        if (service, name) == ("ssm", "PutParameter"):
            check_tier(self.tables["advanced parameters"], params)
        if service == "ssm":
            return self._public_parameters(name, params)
        return None

    def _public_parameters(self, name: str, params: Json) -> Json | None:
        """AWS's public parameters nearly all name images, so each gets a made-up one."""
        paths = params.get("Names") or [params.get("Name", "")]
        public = all(path.startswith("/aws/service/") for path in paths)
        if name not in ("GetParameter", "GetParameters") or not public:
            return None
        found = []
        for path in paths:
            image = "ami-" + hashlib.sha256(f"{self.name}{path}".encode()).hexdigest()[:17]
            found.append({"Name": path, "Type": "String", "Value": image, "Version": 1})
        if name == "GetParameter":
            return {"Parameter": found[0]}
        return {"Parameters": found, "InvalidParameters": []}
