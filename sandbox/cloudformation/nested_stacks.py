"""A stack as a resource of another."""

import asyncio

from phasegate.sandbox.cloudformation import operations
from phasegate.sandbox.cloudformation.definitions import define_child
from phasegate.sandbox.cloudformation.diff import Diff
from phasegate.sandbox.cloudformation.model import STACK_TYPE, Failure, Resource, Stack, stacks_in
from phasegate.sandbox.cloudformation.provisioner import settle
from phasegate.sandbox.resources.provider import Job, Provider, provides


@provides(STACK_TYPE)
class NestedStack(Provider):
    async def create(self, job: Job) -> None:
        definition = define_child(job.region, job.properties, job.stack.definition, None)
        child = Stack.open(job.region, job.name(), definition, job.stack)
        job.resource.child = definition
        job.created(child.id)
        # A failed child waits for its parent's rollback to delete it.
        operations.create(child, definition, job.stack.token, "DO_NOTHING")
        await _follow(job, child, "CREATE_COMPLETE", "created")

    async def update(self, job: Job, old: Resource) -> None:
        child = stacks_in(job.region)[old.physical_id]
        await settle(child.task)
        if job.phase != "rollback":
            job.resource.child = define_child(
                job.region, job.properties, job.stack.definition, child.definition
            )
        definition = job.resource.child
        assert definition
        if child.status == "UPDATE_ROLLBACK_FAILED":
            operations.roll_back(child, "continue_rollback", job.stack.token)
            await _follow(job, child, "UPDATE_ROLLBACK_COMPLETE", "updated")
        if not Diff(child, definition).is_empty:
            operations.update(child, definition, job.stack.token)
            await _follow(job, child, "UPDATE_COMPLETE", "updated")

    async def delete(self, job: Job) -> None:
        child = stacks_in(job.region)[job.resource.physical_id]
        if not child.deleted:
            operations.delete(child, job.stack.token)
            await _follow(job, child, "DELETE_COMPLETE", "deleted")


async def _follow(job: Job, child: Stack, goal: str, done: str) -> None:
    first = len(child.events)
    try:
        await settle(child.task)
    except asyncio.CancelledError:
        if child.forward_task:
            child.forward_task.cancel()
        raise
    if child.status != goal:
        own = (event for event in child.events[first:] if event["PhysicalResourceId"] == child.id)
        reasons = [event["ResourceStatusReason"] for event in own if event["ResourceStatusReason"]]
        reason = reasons[0] if reasons else ""
        raise Failure(f"Embedded stack {child.id} was not successfully {done}: {reason}")
    outputs = {f"Outputs.{one['OutputKey']}": one["OutputValue"] for one in child.outputs}
    job.resource.attributes = outputs
