"""An environment's deploy or rollback, as a subflow of its promotion."""

from collections.abc import Callable

from prefect import flow

from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.promotions.host import EnvironmentHost
from phasegate.tasks.run.host import HostedRun
from phasegate.tasks.state.records import RunRecord


@flow(name="phasegate-deploy")
def deploy_environment() -> None:
    """Deploy a promotion's release to one environment."""


@flow(name="phasegate-rollback")
def roll_back_environment() -> None:
    """Take a promotion's release out of one environment."""


class SubflowHost(EnvironmentHost):
    def flow(self, run: HostedRun, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        records: list[RunRecord] = []

        def work_and_judge() -> None:
            began = clock.now()
            records.append(record := work())
            self._promotion.note_run(self._name, command, record, began)
            if not record.went_well(command):
                raise (Stopped if record.unfinished else Failure)(record.message)

        run.record.link = self._promotion.record.link
        declared = deploy_environment if command == "deploy" else roll_back_environment
        name = f"{run.record.blueprint}-{self._name}-{run.record.id}"
        try:
            self._outer.subflow(declared, name, work_and_judge)
        except (Stopped, Failure):
            if not records:
                raise
        return records[0]
