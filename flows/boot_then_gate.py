"""Boot in parallel, then gate on readiness.

Every tier launches at once, and runs its `boot` script. Each instance then waits at a latch, which
is a parameter in SSM. phasegate opens that latch when all that the instance configures after is
ready. The instance runs its `configure` script and signals, and the step then passes its gates.

The invariant: no instance configures before its upstream is ready in this run, and none waits
for upstream to do its own booting. Take four chained tiers, each of which boots in 30 s and
configures in 3 s:

    db     boot 0-30   configure 30-33
    api    boot 0-30   wait 30-33   configure 33-36
    web    boot 0-30   wait 30-36   configure 36-39
    edge   boot 0-30   wait 30-39   configure 39-42

They are ready in 30 + 4 x 3 = 42 s, where one after another they would take 4 x 33 = 132 s. If db
fails at 32 s, the three closed latches are marked as failed, and nothing configures against it.

A generation is one version of what a resource launches. Each has a latch of its own, so that new
instances never pass a latch that was opened for older ones. A stamp says which generation a
resource gets in one change.

`flows.lifecycle` starts the steps side by side, within the command's own flow run. Each step then
calls `boot_in_parallel`, and after it `gate_on_readiness`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from phasegate.tasks.bootstrap import interrupted
from phasegate.tasks.bootstrap.cleanup import delete_latches, note_before_deletion, report_and_prune
from phasegate.tasks.bootstrap.delay import resources_to_delay, wait_before_launch
from phasegate.tasks.bootstrap.generations import current_generations, stamped_resources
from phasegate.tasks.bootstrap.keeper import LatchKeeper
from phasegate.tasks.bootstrap.latch_store import LatchStore
from phasegate.tasks.bootstrap.latches import Latches
from phasegate.tasks.bootstrap.plan import refusals
from phasegate.tasks.bootstrap.readiness import publish_completions, publish_roll_owners
from phasegate.tasks.bootstrap.situation import Choice, choose_generations
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.gate import pass_gate
from phasegate.tasks.launch import StackChange
from phasegate.tasks.release import release
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.change_sets import until_stack_holds_still
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.settlement import settle

T = TypeVar("T")


def boot_in_parallel(step: StepRun, desired: Desired, change_stack: StackChange) -> Stack:
    """Change a stack without waiting for upstream, and release its instances when that is ready."""
    publish_roll_owners(step, desired)
    publish_completions(step)
    if not stamped_resources(desired.template):
        return _without_latches(step, desired, change_stack)
    latches = Latches(step, desired.template, LatchStore(step.aws, step.stack.name))

    # 1. An interrupted run may have left instances waiting at their latches.
    _finish_interrupted_change(step, desired, latches, change_stack)

    # 2. Each resource that will launch something else gets a new generation, with its own latch.
    choice = _choose(step, desired, latches)

    # 3. Where waiting at a latch would do harm, as the plan has warned, the stack waits instead.
    if delayed := resources_to_delay(step, choice.stamps):
        wait_before_launch(step, delayed, choice.stamps, latches)
        choice = _choose(step, desired, latches)

    # 4. Launch, and release each resource when its upstream is ready.
    stack = _launch_generations(step, choice, latches, change_stack)

    # 5. Upstream may have turned out to change the values of a resource that launched nothing.
    # That resource is then launched anew, which can in turn outdate the next one.
    for _ in choice.stamps:
        stamps = choice.stamps.values()
        outdated = [one.name for one in stamps if latches.needs_relaunch(one, settled=True)]
        if not outdated:
            break
        step.log.info(f"The values of {', '.join(outdated)} have changed, so it is launched anew.")
        choice = _choose(step, desired, latches)
        stack = _launch_generations(step, choice, latches, change_stack)

    step.boot.publish(lambda now: replace(now, changing_again=frozenset()))
    report_and_prune(step, choice.stamps, latches)
    return stack


def gate_on_readiness(step: StepRun) -> None:
    """A complete stack only exists. The step is ready once its `ready` gates have passed."""
    for entry in step.spec.ready:
        pass_gate(step, entry.gate)


def _choose(step: StepRun, desired: Desired, latches: Latches) -> Choice:
    choice = until_stack_holds_still(
        step, lambda: choose_generations(step, desired, settle(step), latches.store)
    )
    if step.direction is Direction.FORWARD and (reasons := refusals(step, choice.stamps)):
        raise Failure(" ".join(reasons))
    return choice


def _launch_generations(
    step: StepRun, choice: Choice, latches: Latches, change_stack: StackChange
) -> Stack:
    # CloudFormation cannot always say beforehand whether it will replace a single instance.
    in_doubt = [stamp for stamp in choice.stamps.values() if stamp.in_doubt]
    before = step.stack.resources() if in_doubt else {}
    keeper = LatchKeeper(step, choice, latches.store)
    stack = _behind_latches(keeper, partial(change_stack, choice.desired), is_last=True)
    for stamp in in_doubt:
        if step.stack.resources()[stamp.name].physical_id != before[stamp.name].physical_id:
            latches.forget_held(stamp)
    return stack


def _behind_latches(keeper: LatchKeeper, change: Callable[[], T], *, is_last: bool) -> T:
    """Close the latches, then change the stack while a `release` task waits for each resource."""
    releases = []
    for stamp in keeper.close_latches(is_last=is_last):
        label = f"release {stamp.name}" if stamp.opens else f"check the values of {stamp.name}"
        releases.append(keeper.step.task_alongside(label, release, keeper, stamp))
    try:
        result = change()
    except BaseException as error:
        keeper.end_change(error)
    else:
        keeper.end_change(None)
    # This waits for every release, and raises if one of them or the change has failed.
    keeper.conclude([failed for one in releases if (failed := one.exception())])
    return result


def _finish_interrupted_change(
    step: StepRun, desired: Desired, latches: Latches, change_stack: StackChange
) -> None:
    stack, operation = step.stack.look(), step.record.operation
    if not (stack and stack.busy and operation and operation.kind != "DELETE"):
        return
    stamps = interrupted.stamps_in_flight(step, stack, latches.store)
    if step.direction is Direction.BACK and not operation.restoring:
        for stamp in stamps.values():
            latches.fail(stamp, "the run is being rolled back")
        return
    again = interrupted.as_in_flight(step, desired, stack, stamps)
    sent = replace(again, template=step.stack.template_as_sent(stack))
    keeper = LatchKeeper(step, Choice(sent, stamps), latches.store)
    if interrupted.leads_to(step, stack, again):
        _behind_latches(keeper, partial(change_stack, again), is_last=True)
    else:
        # The blueprint has been edited since. The operation is seen to its end all the same.
        _behind_latches(keeper, partial(settle, step), is_last=False)


def _without_latches(step: StepRun, desired: Desired, change_stack: StackChange) -> Stack:
    if step.record.in_flight:
        interrupted.fail_closed_latches(step, "the stack no longer has bootstrap")
    stack = change_stack(desired)
    step.boot.publish(lambda now: replace(now, finished=True))
    return stack


def delete_with_latches(step: StepRun, delete_stack: Callable[[], None]) -> None:
    """Delete a stack, and then its latches. The stack may be gone already."""
    stack = step.stack.look()
    if stack and current_generations(stack):
        note_before_deletion(step, stack)
        # A rollback need not dismiss waiting instances, since it cuts the stack's create short.
        if step.direction is Direction.FORWARD:
            interrupted.fail_closed_latches(step, "the stack is being destroyed")
    delete_stack()
    delete_latches(step)
