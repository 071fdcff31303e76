import pytest

from upn512.host.runtime.loop import Handle, Loop
from upn512.protocol import InputError, RunError


@pytest.fixture
def loop():
    now = [0]

    def advance(until):
        now[0] = until

    return Loop(lambda: now[0], advance, hang_cycles=1000)


def test_timers_fire_by_cycle_and_then_in_the_order_set(loop):
    fired = []
    for name, cycles in (("c", 20), ("a", 10), ("b", 10)):
        loop.call_later(cycles, lambda name=name: fired.append((name, loop.now)))
    loop.call_later(15, lambda: fired.append("cancelled")).cancel()
    loop.sleep(30).wait()
    assert fired == [("a", 10), ("b", 10), ("c", 20)]


def test_tasks_await_values_and_errors(loop):
    failing = Handle(loop, "doomed")
    loop.call_later(5, lambda: failing.fail(RunError("no")))

    async def task():
        await loop.sleep(3)
        try:
            await failing
        except RunError as error:
            return str(error), loop.now

    assert loop.spawn(task(), "task").wait() == ("no", 5)
    assert not loop.pending


def test_only_the_first_ending_counts(loop):
    handle = Handle(loop, "once")
    handle.finish(1)
    handle.fail(RunError("late"))
    handle.finish(2)
    assert handle.wait() == 1


def test_gather_fails_without_waiting_for_the_rest(loop):
    failing = Handle(loop, "doomed")
    loop.call_later(5, lambda: failing.fail(RunError("no")))
    with pytest.raises(RunError, match="no"):
        loop.gather([loop.sleep(500), failing]).wait()
    assert loop.now == 5


def test_a_hang_names_everything_that_waits(loop):
    first, _second = Handle(loop, "A waits for B"), Handle(loop, lambda: "B waits for A")
    with pytest.raises(RunError, match=r"1000 cycles.*A waits for B.*B waits for A"):
        first.wait()


def test_a_long_sleep_is_no_hang(loop):
    loop.sleep(5000).wait()
    assert loop.now == 5000


def test_a_task_must_await_and_not_wait(loop):
    async def task():
        await loop.sleep(1)
        loop.sleep(1).wait()

    with pytest.raises(InputError, match="await the handle"):
        loop.spawn(task(), "task").wait()
