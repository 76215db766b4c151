"""A runner that is timing has its device to itself."""

import asyncio
import contextlib

from opwire_server import Settings
from opwire_server.runners import turns as turns_module
from opwire_server.runners.turns import DeviceTurns
from opwire_server.workers.pool import WorkerPool


def test_nothing_overlaps_a_timed_step_and_later_arrivals_wait_for_it():
    events = []

    async def use(name, turn):
        async with turn:
            events.append(f"{name} starts")
            await asyncio.sleep(0.01)
            events.append(f"{name} ends")

    async def main():
        pool = WorkerPool(Settings(device="cpu"))
        await pool.start()
        turns = DeviceTurns(pool, "cpu")

        @contextlib.asynccontextmanager
        async def job():
            while "timing starts" not in events:
                await asyncio.sleep(0)
            worker = await pool.acquire(pool.queue("cpu"))
            yield
            pool.release(worker)

        await asyncio.gather(
            *(use(name, turns.shared()) for name in "ab"),
            use("timing", turns.alone()),
            use("late", turns.shared()),
            use("job", job()),
        )
        await pool.close()

    asyncio.run(main())
    assert events[:6] == [
        "a starts",
        "b starts",
        "a ends",
        "b ends",
        "timing starts",
        "timing ends",
    ]
    assert len(events) == 10


def test_waiting_to_time_behind_a_hang_holds_nobody_else_up(monkeypatch):
    monkeypatch.setattr(turns_module, "_FIRST_PATIENCE_SECONDS", 0.01)

    async def main():
        turns = DeviceTurns(None, "cpu")
        async with turns.shared():
            timing = asyncio.create_task(turns.alone().__aenter__())
            await asyncio.sleep(0)
            async with asyncio.timeout(30), turns.shared():
                assert not timing.done()
            timing.cancel()

    asyncio.run(main())
