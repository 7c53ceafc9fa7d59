"""The task that lets booted instances configure."""

from dataclasses import replace

from prefect import task

from phasegate.tasks.bootstrap.generations import Stamp
from phasegate.tasks.bootstrap.keeper import LatchKeeper
from phasegate.tasks.control.errors import Halted
from phasegate.tasks.run.stops import is_final, stop_step


@task(name="phasegate-release")
def release(keeper: LatchKeeper, stamp: Stamp) -> None:
    """Wait until all that a resource configures after is ready, then open its latch in SSM."""
    boot, this = keeper.step.boot, {stamp.name}
    try:
        keeper.wait_for_upstream(stamp)
        if stamp.opens:
            keeper.open(stamp)
        elif keeper.latches.may_need_relaunch(stamp):
            # The resource launches nothing now, but its values have changed, or may yet.
            boot.publish(lambda now: replace(now, changing_again=now.changing_again | this))
        boot.publish(lambda now: replace(now, waiting=now.waiting - this))
    except Exception as error:
        if not is_final(error):
            # The latch stays closed for a resumed run to open. With no latch to open, a halt
            # holds nothing up, so the stack's change may finish.
            if stamp.opens or not isinstance(error, Halted):
                stop_step(keeper.step, error)
        elif stamp.opens:
            cause = "another part" if isinstance(error, Halted) else "this step"
            keeper.latches.fail(stamp, f"{cause} of the deployment failed")
        raise
    finally:
        boot.publish(lambda now: replace(now, latched=now.latched - this))
