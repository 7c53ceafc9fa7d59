"""All the accounts and regions of one run."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError

from phasegate.blueprints.problems import InputError, Problem
from phasegate.runtime.threads import new_reentrant_lock
from phasegate.tasks.aws.budget import Budget
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.sessions import Endpoint, Session, open_session
from phasegate.tasks.control.errors import AwsError, RefusedRead, Unreachable
from phasegate.tasks.control.waits import Stop

_ROLE = re.compile(r"arn:[\w-]+:iam::(\d{12}):role/.+")
_SIGN_IN = "Set AWS_PROFILE or the AWS keys, or try `deploy --sandbox` or `selftest --sandbox`."


class Connections:
    """What the runs of one promotion share, so that together they keep within AWS's rate limits."""

    def __init__(self, budgets: dict[tuple[str, str, str], Budget] | None = None) -> None:
        self.budgets = defaultdict(Budget) if budgets is None else budgets
        # By role. None is the caller.
        self.sessions: dict[str | None, Session] = {}
        self.opening = new_reentrant_lock()
        self.own_account = ""


class Cloud:
    def __init__(
        self, endpoint: Endpoint | None, stop: Stop, connections: Connections | None = None
    ) -> None:
        self._endpoint, self._stop = endpoint, stop
        self._shared = shared = connections or Connections()
        self._budgets, self._sessions = shared.budgets, shared.sessions
        self._opening = shared.opening
        self._places: dict[tuple[str, str | None], Aws] = {}
        self.guard: Callable[[], None] = lambda: None
        try:
            with self._opening:
                self._sessions[None] = self._sessions.get(None) or open_session(endpoint)
            self.default_region = self._sessions[None].region
        except BotoCoreError as error:
            raise InputError(Problem("AWS settings", None, f"{error}.", _SIGN_IN)) from None

    @property
    def own_account(self) -> str:
        """The caller's. It is known once any place has been asked for."""
        return self._shared.own_account

    def at(self, region: str | None = None, role_arn: str | None = None) -> Aws:
        region = region or self.default_region
        if not region:
            remedy = "Set AWS_REGION, or `defaults: {region: …}` in the blueprint."
            raise InputError(Problem("AWS settings", None, "No region is set.", remedy))
        with self._opening:
            if (region, role_arn) not in self._places:
                account = _account_of(role_arn) if role_arn else self._identify(region)
                if role_arn and role_arn not in self._sessions:
                    assume = partial(_assume, self.at(region), role_arn)
                    self._sessions[role_arn] = open_session(self._endpoint, assume)
                self._places[region, role_arn] = self._open(account, region, role_arn)
            return self._places[region, role_arn]

    def _open(self, account: str, region: str, role_arn: str | None) -> Aws:
        return Aws(
            account,
            region,
            self._sessions[role_arn],
            budget=lambda service: self._budgets[account, region, service],
            stop=self._stop,
            guard=lambda: self.guard(),
        )

    def _identify(self, region: str) -> str:
        if not self.own_account:
            # If the very first call gets no answer, the endpoint is most likely wrong, so it is
            # given fewer attempts.
            unidentified = replace(self._open("", region, None), attempts=8)
            try:
                identity = unidentified.call("sts", "get_caller_identity")
                self._shared.own_account = identity["Account"]
            except (AwsError, Unreachable, ValueError) as error:  # The last is for a bad endpoint.
                message = f"phasegate cannot sign in: {str(error).rstrip('.')}."
                raise InputError(Problem("AWS settings", None, message, _SIGN_IN)) from None
        return self.own_account

    def endpoint_name(self, aws: Aws) -> str:
        """`aws` for AWS itself. An emulator gets another name, which keeps its journal apart."""
        if self._endpoint and self._endpoint.name:
            return self._endpoint.name
        address = urlsplit(aws.address("cloudformation"))
        if (address.hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws")):
            return "aws"
        return re.sub(r"[^\w.-]", "_", f"{address.hostname}_{address.port or 443}")


def _account_of(role_arn: str) -> str:
    if not (role := _ROLE.fullmatch(role_arn)):
        remedy = "Write it like arn:aws:iam::123456789012:role/deployer."
        raise InputError(Problem("role_arn", None, f"'{role_arn}' is not a role's ARN.", remedy))
    return role[1]


def _assume(caller: Aws, role_arn: str) -> dict[str, str]:
    # AssumeRole changes nothing, so it needs no guard. It also ignores the run's stop, because a
    # stopped run still needs credentials to write its journal.
    caller = replace(caller, guard=lambda: None, stop=Stop(), attempts=8)
    try:
        reply = caller.call("sts", "assume_role", RoleArn=role_arn, RoleSessionName="phasegate")
    except AwsError as error:
        # Credentials are renewed in mid-run. Losing them says nothing against the deployment.
        raise RefusedRead(error.call, error.code, error.message) from None
    keys = reply["Credentials"]
    return {
        "access_key": keys["AccessKeyId"],
        "secret_key": keys["SecretAccessKey"],
        "token": keys["SessionToken"],
        "expiry_time": keys["Expiration"].isoformat(),
    }
