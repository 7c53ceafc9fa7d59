"""Ending an asyncio event loop's work, in real and in virtual time."""

import asyncio


async def cancel_other_tasks() -> None:
    """Cancelling a task can start another, such as a rollback, so this repeats until all end."""
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=0.01)
