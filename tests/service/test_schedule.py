"""The scheduler on the model, with the ranks' messages in any order and no real time."""

import random
from itertools import combinations, count

import numpy as np
import pytest

from upn512.service.messages import Kind, Leave, Post, Wait
from upn512.service.runner import Runner
from upn512.service.schedule import Scheduler
from upn512.service.settings import Settings

WORLD = (0, 1, 2, 3)
PATIENCE, TIMEOUT = 10, 60


class Job:
    """Ranks' messages are queued, and `run` hands them to the scheduler."""

    def __init__(self, ranks=4, **settings):
        settings = Settings(engine="model", **settings)
        self.cluster = settings.open(ranks)
        self.runner = Runner(self.cluster, settings.algo)
        self.scheduler = Scheduler(self.runner, ranks, PATIENCE, self._reply)
        self.programs = [[] for _ in range(ranks)]
        self.results, self.outputs, self.ends = {}, {}, {}
        self._tickets = count()

    def _reply(self, rank, result, output):
        self.results[result.ticket], self.outputs[result.ticket] = result, output
        self.ends[result.ticket] = self.cluster.now

    def post(self, rank, kind, data=(), members=WORLD, wait="blocks", **fields):
        data = np.asarray(data, np.float32) if isinstance(data, list | tuple) else data
        fields = {"sizes": (data.nbytes,), "op": "sum" * kind.reduces} | fields
        post = Post(next(self._tickets), kind, "group", members, TIMEOUT, data.dtype.name, **fields)
        self.programs[rank].append((post, data.tobytes()))
        if wait:
            self.wait(rank, post.ticket, blocks=wait == "blocks")
        return post.ticket

    def wait(self, rank, ticket, blocks=True):
        self.programs[rank].append((Wait(ticket, blocks), b""))

    def all_reduce(self, members, size=1, **options):
        return [self.post(rank, Kind.ALL_REDUCE, [rank] * size, members, **options) for rank in members]

    def run(self, seed=0, leave=True, seconds=0):
        """A rank that blocks says no more until its result has come."""
        order, blocked = random.Random(seed), {}
        for program in self.programs if leave else ():
            program.append((Leave(), b""))
        while True:
            pause = self.scheduler.turn(seconds)
            able = [
                rank
                for rank, program in enumerate(self.programs)
                if program and (rank not in blocked or blocked[rank] in self.results)
            ]
            if able:
                rank = order.choice(able[: 1 + seed % 4])
                message, payload = self.programs[rank].pop(0)
                self.scheduler.take(rank, message, payload)
                if isinstance(message, Wait) and message.blocks:
                    blocked[rank] = message.ticket
            elif pause != 0:
                return pause

    def values(self, tickets, dtype=np.float32):
        assert not self.errors(tickets)
        return [np.frombuffer(self.outputs[ticket], dtype).tolist() for ticket in tickets]

    def errors(self, tickets):
        return {self.results[ticket].error for ticket in tickets} - {None}


def test_no_order_of_messages_changes_a_cycle_or_a_byte():
    def run(seed):
        job = Job(ber=1e-5)
        background = job.all_reduce(WORLD, 3000, wait=None)
        for _ in range(3):
            job.all_reduce((0, 1), 100)
        job.all_reduce((2, 3), 5000, wait="future")
        for rank in (3, 1, 2):
            job.post(rank, Kind.SEND, [rank], peer=0)
        heard = [job.post(0, Kind.RECV, [0]) for _ in range(3)]
        for rank, ticket in enumerate(background):
            job.wait(rank, ticket)
        job.run(seed)
        assert job.values(background) == [[6] * 3000] * 4
        assert job.values(heard) == [[job.results[ticket].source] for ticket in heard]
        assert not job.scheduler.raced and not job.errors(job.results)
        return job.ends, job.outputs, job.runner.account.cycles

    first = run(0)
    assert all(run(seed) == first for seed in range(1, 8))


def test_groups_overlap_and_their_time_counts_once():
    job = Job()
    job.all_reduce((0, 1)), job.all_reduce((2, 3)), job.all_reduce(WORLD)
    short = [job.all_reduce((0, 1)) for _ in range(3)]
    long = job.all_reduce((2, 3), 50_000)
    job.run()
    assert job.ends[short[-1][0]] < job.ends[long[0]]
    account = job.runner.account
    assert account.kinds["all-reduce"]["count"] == 7
    assert account.kinds["all-reduce"]["bytes"] == 6 * 4 + 200_000
    assert 200_000 / 16 < account.cycles < account.kinds["all-reduce"]["cycles"]


def test_futures_may_be_taken_in_any_order():
    job = Job()
    sends = [job.post(rank, Kind.SEND, [rank], peer=(rank + 1) % 4, wait="future") for rank in WORLD]
    heard = [job.post(rank, Kind.RECV, [0], peer=(rank - 1) % 4, wait="future") for rank in WORLD]
    job.run()
    assert job.values(heard) == [[3], [0], [1], [2]]
    assert not job.errors(sends) and not job.scheduler.raced


def test_a_silent_rank_holds_others_up_only_so_long():
    job = Job()
    pair = job.all_reduce((0, 1))
    assert job.run(leave=False) == PATIENCE and not job.results
    job.run(leave=False, seconds=PATIENCE)
    assert job.values(pair) == [[1], [1]]
    job.all_reduce(WORLD)
    job.run(leave=False, seconds=PATIENCE)
    assert len(job.results) == 6 and not job.scheduler.raced


def test_an_operation_that_a_silence_delayed_is_reported():
    job = Job()
    job.all_reduce((0, 1))
    job.run(leave=False), job.run(leave=False, seconds=PATIENCE)
    late = job.all_reduce((2, 3))
    job.run(seconds=PATIENCE)
    assert job.values(late) == [[5], [5]] and job.scheduler.raced == 1


def test_a_slow_rank_that_all_need_changes_nothing():
    def run(pause):
        job = Job()
        for _ in range(2):
            job.all_reduce(WORLD, 2000, wait="future")
        slow, job.programs[3] = job.programs[3], []
        job.run(leave=False), job.run(leave=False, seconds=pause)
        job.programs[3] = slow
        job.run(seconds=pause)
        return job.ends, job.scheduler.raced

    assert run(2 * PATIENCE) == run(0)


def test_a_deadlock_times_out_and_says_who_waits_for_what():
    job = Job(2)
    barrier = job.post(0, Kind.BARRIER, members=(0, 1), sizes=())
    job.post(1, Kind.RECV, [0], (0, 1), peer=0, tag=5)
    assert job.run(leave=False) == TIMEOUT
    job.run(leave=False, seconds=TIMEOUT)
    late = job.post(1, Kind.BARRIER, members=(0, 1), sizes=())
    after = job.all_reduce((0, 1))
    job.run(seconds=TIMEOUT)
    assert job.errors([barrier, late]) == {
        "barrier timed out after 60 s without rank 1; "
        "rank 1 waits for recv of 4 bytes of float32 from rank 0 with tag 5"
    }
    assert job.values(after) == [[1], [1]]


@pytest.mark.parametrize("cause", ["has died", "left without it"])
def test_a_rank_that_goes_fails_only_what_needs_it(cause):
    job = Job()
    if cause == "has died":
        job.scheduler.lose(3, cause)
    doomed = [job.post(rank, Kind.ALL_REDUCE, [1]) for rank in range(3)]
    doomed += [job.post(0, Kind.SEND, [1], peer=3), job.post(1, Kind.RECV, [1], peer=3)]
    others = job.all_reduce((0, 1, 2))
    job.run()
    assert all(job.results[ticket].error.endswith(f"rank 3 {cause}") for ticket in doomed)
    assert job.values(others) == [[3]] * 3


def test_a_message_outlives_its_sender():
    job = Job()
    job.post(1, Kind.SEND, [7], peer=0, wait=None)
    heard, never = job.post(0, Kind.RECV, [0]), job.post(0, Kind.RECV, [0])
    job.run()
    assert job.values([heard]) == [[7]]
    assert "ranks 1, 2, 3 left without it" in job.results[never].error


@pytest.mark.parametrize("odd", [{"op": "max"}, {"data": [1, 2]}, {"data": np.ones(1, np.int32)}])
def test_ranks_that_disagree_all_hear_of_it(odd):
    job = Job()
    calls = [job.post(rank, Kind.ALL_REDUCE, **{"data": [1]} | (odd if rank == 2 else {})) for rank in WORLD]
    after = job.all_reduce(WORLD)
    job.run()
    (error,) = {job.results[ticket].error for ticket in calls}
    assert "rank 0 called all-reduce of 4 bytes of float32 (sum), and rank 2" in error
    assert job.values(after) == [[6]] * 4


@pytest.mark.parametrize(
    ("dtype", "op", "operands", "expected"),
    [
        ("float32", "sum", [1e8, 1, -1e8, 1], 2),
        ("bfloat16", "avg", [256, 1, 1, 0], 64.5),
        ("float64", "sum", [1e17, 1, -1e17, 1], 1),
        ("float64", "avg", [1, 2, 3, 4], 2.5),
        ("int64", "sum", [1 << 62, 1 << 62, 1, 0], 1 - (1 << 63)),
        ("bfloat16", "product", [1, 2, 3, 4], 24),
        ("int32", "band", [7, 6, 14, 15], 6),
        ("bool", "max", [0, 0, 1, 0], 1),
    ],
)
def test_reductions(dtype, op, operands, expected):
    job = Job()
    rows = [np.full(7, operand, dtype) for operand in operands]
    everyone = [job.post(rank, Kind.ALL_REDUCE, rows[rank], op=op) for rank in WORLD]
    rooted = [job.post(rank, Kind.REDUCE, rows[rank], op=op, peer=2) for rank in WORLD]
    job.run()
    assert job.values(everyone, dtype) == [[expected] * 7] * 4
    assert job.values(rooted, dtype) == [[], [], [expected] * 7, []]


@pytest.mark.parametrize(("dtype", "op"), [("int64", "avg"), ("float32", "bor"), ("complex64", "min")])
def test_a_reduction_with_no_meaning_is_refused(dtype, op):
    job = Job(1)
    call = job.post(0, Kind.ALL_REDUCE, np.ones(1, dtype), (0,), op=op)
    job.run()
    assert job.errors([call]) == {f"{op} is not defined for {dtype}"}


@pytest.mark.parametrize("algo", ["switch", "direct", "ring", "auto"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uneven_blocks(algo, dtype):
    job, size = Job(algo=algo, preset="10g"), np.dtype(dtype).itemsize
    blocks = tuple(rank * size for rank in WORLD)
    scattered, gathered, exchanged = [], [], []
    for rank in WORLD:
        whole, own = np.arange(6, dtype=dtype) * rank, np.full(rank, rank, dtype)
        scattered.append(job.post(rank, Kind.REDUCE_SCATTER, whole, sizes=blocks, op="avg"))
        gathered.append(job.post(rank, Kind.ALL_GATHER, own, sizes=blocks))
        exchanged.append(job.post(rank, Kind.ALL_TO_ALL, whole, sizes=blocks, expects=(rank * size,) * 4))
    job.run()
    assert job.values(scattered, dtype) == [[], [0], [1.5, 3], [4.5, 6, 7.5]]
    assert job.values(gathered, dtype) == [[1, 2, 2, 3, 3, 3]] * 4
    assert job.values(exchanged, dtype)[:3] == [[], [0] * 4, [0, 0, 1, 2, 2, 4, 3, 6]]


def test_ranks_that_disagree_on_a_block_all_hear_of_it():
    job = Job(2)
    calls = [job.post(rank, Kind.ALL_TO_ALL, [1], (0, 1), sizes=(4, 0), expects=(4, 4)) for rank in (0, 1)]
    job.run()
    assert {job.results[ticket].error for ticket in calls} == {
        "the ranks disagree: in all-to-all, rank 0 sends 0 bytes to rank 1, which expects 4"
    }


@pytest.mark.parametrize(("option", "added"), [("", 4), ("mixed_precision = false", 0)])
def test_the_switch_takes_the_mean_unless_it_lacks_it(tmp_path, option, added):
    (config := tmp_path / "switch.toml").write_text(f"ports = 4\n{option}")
    job = Job(preset="10g", config=config)
    calls = job.all_reduce(WORLD, op="avg")
    job.run()
    assert job.values(calls) == [[1.5]] * 4
    assert sum(job.cluster.manager.read("reduce_added", port) for port in WORLD) == added


def test_a_small_switch_serves_more_types_and_groups_than_it_has(tmp_path):
    (config := tmp_path / "small.toml").write_text('dtypes = ["bf16"]\ngroups = 2\n')
    job = Job(config=config)
    calls = {members: job.all_reduce(members) for members in (*combinations(WORLD, 3), WORLD)}
    job.run()
    assert all(job.values(calls[members]) == [[sum(members)]] * len(members) for members in calls)
