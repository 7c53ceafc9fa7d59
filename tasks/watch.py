"""The task that stands beside a roll which CloudFormation makes."""

from prefect import task

from phasegate.tasks.rollouts.native.supervisor import Supervisor


@task(name="phasegate-watch")
def watch_roll(supervisor: Supervisor) -> None:
    """Signal CloudFormation for each new instance that is healthy, and cancel if one fails."""
    with supervisor.indispensable():
        while supervisor.wait_for_next_look():
            supervisor.look()
