"""The `serve` command."""

import signal
import sys
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from phasegate.cli.options import Blueprints, EnvOrAll, InputPairs, InputsFile, read_offers
from phasegate.cli.output import say

if TYPE_CHECKING:
    pass


def serve(
    *blueprints: Blueprints,
    env: EnvOrAll = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 4200,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
) -> int:
    """Serve each blueprint's deploy, rollback and rehearse deployments, until Ctrl-C.

    It uses PREFECT_API_URL, or else starts a Prefect server with its UI.
    One with `waves` also gets a promote deployment, and one with `drift` a drift deployment.
    Inputs given here are fixed: callers cannot change them.

    Parameters
    ----------
    host
        Where its own server listens. Beyond loopback it needs PREFECT_API_AUTH_STRING.
    port
        Its own server's port. 0 picks a free one.
    limit
        How many runs may be under way at once, counting those that wait.
    """
    offers = read_offers(blueprints, input, inputs, env)
    from phasegate.deployments import runner

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    runner.serve(offers, host, port, limit, say)
    return 0
