import asyncio
from contextlib import suppress

from purveyor.streams.shutdown import cancel


async def test_a_member_of_a_task_group_that_swallows_its_cancellation_still_ends():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(100)
        await asyncio.sleep(100)

    async def serve():
        async with asyncio.TaskGroup() as duties:
            duties.create_task(stubborn())

    task = asyncio.create_task(serve())
    await asyncio.sleep(0.01)
    await asyncio.wait_for(cancel(task), 50)
    assert task.cancelled()
