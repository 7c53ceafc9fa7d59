"""The `register` command."""

from typing import TYPE_CHECKING

from phasegate.cli.options import AsJson, Blueprints, EnvOrAll, InputPairs, InputsFile, read_offers
from phasegate.cli.output import print_json, say, say_aside

if TYPE_CHECKING:
    pass


def register(
    *blueprints: Blueprints,
    pool: str,
    git: str | None = None,
    branch: str | None = None,
    env: EnvOrAll = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
) -> int:
    """Put each blueprint's deployments on a Prefect work pool.

    Inputs given here are fixed: callers cannot change them.

    Parameters
    ----------
    pool
        The work pool. If there is none of that name, a process pool is created.
    git
        The repository that workers clone for each run. Without it, they read the same path as here.
    branch
        The branch or tag to clone.
    """
    offers = read_offers(blueprints, input, inputs, env)
    from phasegate.deployments import registry
    from phasegate.deployments.connection import connected
    from phasegate.deployments.pools import place_on_pool

    placements = [place_on_pool(offer, pool, git, branch) for offer in offers]
    ids: dict[str, str] = {}
    with connected() as api:
        registry.ensure_pool(api, pool, say_aside)
        for offer, placement in zip(offers, placements, strict=True):
            ids |= registry.publish(api, offer, placement, say_aside)
    if json:
        print_json({"pool": pool, "deployments": ids})
    else:
        for name, deployment_id in ids.items():
            say(f"Registered {name} ({deployment_id})")
        say(f"On each machine, run `prefect worker start --pool {pool}`.")
    return 0
