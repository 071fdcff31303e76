"""PyTorch profiler traces and Chakra traces: their collectives and groups, and what waits for what."""

import json
import sys
from itertools import count

import pytest

from upn512.bench.replay.costs import Cost
from upn512.bench.replay.meetings import find_meetings
from upn512.bench.replay.schedule import schedule
from upn512.protocol import DType, InputError
from upn512.workloads.jobs import read_job

EPOCH = 1_700_000_000_000_000
_ids = count(1)


def lengths(job, us):
    """Each rank's time for all its steps, if every transfer takes `us`."""
    plan = {task.transfer: Cost(latency_us=us) for program in job.programs for task in program.tasks}
    return [max(times.ends) for times in schedule(job, plan, find_meetings(job)[0])]


def event(category, name, start, end, args=None, thread=1):
    times = {"ts": EPOCH + start, "dur": end - start}
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": thread, **times, "args": args or {}}


def kernel(launch, start, end, name="gemm", args=None, stream=7):
    link = {"correlation": next(_ids)}
    return [
        event("cuda_runtime", "cudaLaunchKernel", launch, launch + 1, link),
        event("kernel", name, start, end, link | (args or {}), stream),
    ]


def collective(launch, start, end, name="allreduce", elements=(100, 100), dtype="Float", **more):
    """As newer traces record it: an operator, an annotation and a kernel."""
    args = {"Collective name": name, "In msg nelems": elements[0], "Out msg nelems": elements[1]}
    args |= {"dtype": dtype, "Group size": 4} | {key.replace("_", " "): value for key, value in more.items()}
    return [
        event("cpu_op", "record_param_comms", launch - 1, launch + 2, args),
        event("user_annotation", f"nccl:{name}", launch - 1, launch + 2),
        event("gpu_user_annotation", f"nccl:{name}", start, end, thread=40),
        event("cpu_op", "record_param_comms", launch + 2, launch + 3, {"Collective name": "wait"}),
        *kernel(launch, start, end, "ncclDevKernel", args, stream=40),
    ]


def annotation(name, start, end, shape, kind, thread=1):
    return event("user_annotation", name, start, end, {"Input Dims": [shape], "Input type": [kind]}, thread)


@pytest.fixture
def traces(tmp_path):
    def read(*ranks, **info):
        for rank, events in enumerate(ranks):
            document = {
                "distributedInfo": {"rank": rank, "world_size": 4} | info,
                "traceEvents": events[::-1],
            }
            (tmp_path / f"trace{rank}.json").write_text(json.dumps(document))
        return read_job(tmp_path)

    return read


def test_each_collective_counts_once_with_its_input(traces):
    events = [
        *collective(1, 5, 9),
        *collective(11, 15, 19, "_allgather_base", (10, 40), "BFloat16"),
        *collective(21, 25, 29, "reduce_scatter_tensor_coalesced", (40, 10), "Long"),
        *collective(31, 35, 39, "all_to_allv", (0, 16), "Float8_e4m3fn"),
    ]
    for without in (None, "kernel", "cpu_op"):
        job = traces([each for each in events if each["cat"] != without])
        assert [(each.name, each.listed, each.size, each.dtype) for each in job.programs[0].listed] == [
            ("all-reduce", 400, 400, DType.FP32),
            ("all-gather", 20, 80, DType.BF16),
            ("reduce-scatter", 320, 320, None),
            ("all-to-all", 0, 16, DType.FP8E4M3),
        ]


def test_a_groups_members_come_from_wherever_the_trace_has_them_whole(traces):
    cut = {"Process_Group_Ranks": "[0, 2, ..., 6]"}
    job = traces(
        [
            *collective(1, 5, 9, Process_Group_Name="1", **cut),
            *collective(11, 15, 19, Process_Group_Name="2", Global_rank_start=0, Global_rank_stride=4, **cut),
            *collective(21, 25, 29, Process_Group_Name="3", Process_Group_Ranks="[0, 1, 8, 9]"),
            *collective(31, 35, 39, "send", Process_Group_Name="1", Dst_Rank=3),
        ],
        world_size=16,
        pg_config=[{"pg_name": "1", "ranks": [0, 2, 4, 6]}],
    )
    members = [each.group.instances[0] for each in job.programs[0].listed]
    assert members == [(0, 2, 4, 6), (0, 4, 8, 12), (0, 1, 8, 9), (0, 6)]
    assert list(job.collectives) == ["all-reduce"] and not job.notes


def test_an_older_trace_has_only_annotations(traces):
    both = {"Input Dims": [[20], [10], []], "Input type": ["signed char", "signed char", ""]}
    job = traces(
        [
            annotation("nccl:all_to_all", 0, 5, [3, 4], "long int"),
            annotation("nccl:all_reduce", 10, 15, [], "c10::Half"),
            event("cpu_op", "c10d::_allgather_base_", 19, 26, both),
            annotation("nccl:_all_gather_base", 20, 25, [10], "signed char"),
        ]
    )
    assert [(each.name, each.size, each.group.size) for each in job.programs[0].listed] == [
        ("all-to-all", 96, 4),
        ("all-reduce", 2, 4),
        ("all-gather", 20, 2),
    ]


BLOCKING = [*kernel(0, 0, 100), *collective(5, 100, 400), *kernel(10, 400, 500)]
BUCKETS = [
    *kernel(0, 0, 100),
    *collective(5, 100, 150),
    *kernel(10, 100, 300),
    *collective(15, 300, 350),
    event("user_annotation", "Optimizer.step#SGD.step", 19, 22),
    *kernel(20, 350, 400),
]
HIDDEN = [
    event("user_annotation", "ProfilerStep#1", 0, 30),
    *kernel(0, 0, 100),
    *collective(5, 100, 150),
    *kernel(10, 100, 300),
    event("user_annotation", "Optimizer.step#SGD.step", 19, 22),
    *kernel(20, 300, 400),
]
HOST_BOUND = [*kernel(0, 0, 100), *collective(5, 100, 150), *kernel(400, 400, 500)]
SYNCHRONIZED = [*HOST_BOUND, event("cuda_runtime", "cudaStreamSynchronize", 20, 155)]
GLOO = [
    event("cpu_op", "aten::mm", 0, 99),
    event("cpu_op", "c10d::allreduce_", 99, 100),
    annotation("gloo:all_reduce", 100, 400, [8], "float", thread=2),
    event("cpu_op", "aten::mm", 100, 200),
    event("cpu_op", "aten::copy_", 390, 399, thread=2),
    event("cpu_op", "aten::add_", 400, 450),
]


@pytest.mark.parametrize(
    ("events", "times"),
    [
        (BLOCKING, {0: 200, 300: 500, 1000: 1200}),
        (BUCKETS, {0: 350, 50: 400, 1000: 2150}),
        (HIDDEN, {0: 400, 200: 400, 1000: 1200}),
        (HOST_BOUND, {0: 500, 1000: 1450}),
        (SYNCHRONIZED, {0: 450, 50: 500}),
        (GLOO, {0: 250, 300: 450, 1000: 1150}),
    ],
)
def test_compute_and_overlap_are_kept_when_collectives_take_another_time(traces, events, times):
    job = traces(events)
    assert {us: lengths(job, us)[0] for us in times} == times


def test_a_rank_waits_for_the_slowest_of_those_given(traces):
    slow = [*kernel(0, 0, 390), *collective(5, 390, 400), *kernel(10, 400, 450)]
    assert lengths(traces(BLOCKING, slow), 10) == [500, 450]
    unlike = traces(BLOCKING, [*slow, *collective(20, 450, 460)])
    assert lengths(unlike, 10) == [210, 460] and "different calls" in find_meetings(unlike)[1][0]


def test_steps_are_counted_and_a_kernel_without_a_size_keeps_its_time(traces):
    steps = [event("user_annotation", f"ProfilerStep#{n}", 400 * n, 400 * n + 400) for n in range(2)]
    job = traces([*steps, *BLOCKING, *kernel(450, 500, 800, "ncclDevKernel_AllGather", stream=40)])
    assert (job.programs[0].steps, job.programs[0].measured_us, lengths(job, 0)) == (2, 400, [500])
    assert "keep their measured time" in job.notes[0]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ('{"traceEvents": [{"ph": "X"', "cut short.*line 1 column 28"),
        ({"nodes": []}, "execution trace without times"),
        ({"traceEvents": 3}, "no list of traceEvents"),
        ({"traceEvents": kernel(0, 0, 1)}, "records no collective"),
        ([event("user_annotation", "nccl:all_reduce", 0, 1)], "no sizes; profile with record_shapes=True"),
        ([annotation("nccl:all_reduce", 0, 1, [1], "wood")], "'wood' is not a type"),
        ([annotation("nccl:all_reduce", 0, 1, [-1], "float")], "a tensor's side must be"),
        ([event("kernel", "gemm", 0, 1) | {"ts": None}], "the ts of event 0 must be a number"),
    ],
)
def test_a_trace_that_cannot_be_used_is_refused(tmp_path, document, cause):
    (path := tmp_path / "trace").write_text(document if isinstance(document, str) else json.dumps(document))
    with pytest.raises(InputError, match=f"^{path}: .*{cause}"):
        read_job(path)


def test_two_traces_of_one_rank_are_refused(traces):
    with pytest.raises(InputError, match="trace of rank 1, and so is"):
        traces(BLOCKING, BLOCKING, rank=1)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def node(number, kind, after=(), us=0, inputs="", **attributes):
    parts = [field(1, number), field(2, f"node{number}"), field(3, kind), field(7, us)]
    parts += [field(5, b"".join(map(varint, after))), field(8, field(1, inputs))]
    for name, value in attributes.items():
        parts.append(field(10, field(1, name) + field({bool: 27, int: 9, str: 29}[type(value)], value)))
    return b"".join(parts)


def et(*nodes):
    return b"".join(varint(len(message)) + message for message in (field(1, "0.0.4"), *nodes))


@pytest.fixture
def chakra(tmp_path):
    def read(*ranks, **options):
        for rank, content in enumerate(ranks):
            (tmp_path / f"job.{rank}.et").write_bytes(content)
        return read_job(tmp_path, **options)

    return read


def test_a_chakra_graph_keeps_its_dependencies(chakra):
    job = chakra(
        et(
            node(3, 4, [2, 3, 99], us=5),
            node(0, 4, us=100),
            node(1, 7, [0], comm_type=0, comm_size=1 << 35),
            node(2, 7, [1], comm_type=2, comm_size=10),
            node(4, 4, [0], us=30),
            node(5, 4, us=120, is_cpu_op=True),
            node(6, 7),
        ),
        xpus=4,
    )
    assert job.collectives == {
        "all-reduce": {"count": 1, "bytes": 1 << 35},
        "all-gather": {"count": 1, "bytes": 10},
    }
    assert job.programs[0].listed[1].size == 40
    assert [lengths(job, us) for us in (0, 50)] == [[135], [205]]


def test_chakra_groups_are_declared_or_shown_by_the_ranks_that_use_them(chakra):
    listing = [
        json.dumps([{"pg_name": "0", "ranks": [], "group_size": 6}, {"pg_name": "1", "ranks": [0, 3]}])
    ]
    calls = [node(1 + n, 7, comm_type=0, comm_size=8, pg_name=str(n)) for n in range(2)]
    job = chakra(et(node(0, 1, inputs=str(listing)), *calls))
    assert [each.group.instances[0] for each in job.programs[0].listed] == [(0, 1, 2, 3, 4, 5), (0, 3)]
    job = chakra(*(et(calls[rank % 2]) for rank in range(4)))
    assert [program.listed[0].group.instances[0] for program in job.programs] == [(0, 2), (1, 3)] * 2


def test_a_pipeline_stage_waits_for_the_one_before(chakra):
    first = et(node(0, 4, us=100), node(1, 5, [0], comm_size=8, comm_dst=1))
    second = et(node(0, 6, comm_size=8, comm_src=0), node(1, 4, [0], us=50))
    assert lengths(chakra(first, second), 10) == [110, 160]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (et(node(0, 7, comm_type=0, comm_size=8))[:-3], "message at byte 8 is damaged or cut short"),
        (et(node(0, 7, comm_type=12, comm_size=8)), "node 0: comm_type must be from 0 to 9"),
        (et(node(0, 7, comm_type=0, comm_size=2**64 - 1)), "comm_size must be a number from 0"),
        (et(node(1, 4), node(1, 4)), "two nodes have the id 1"),
        (et(node(0, 4)), "no communication node"),
        (et(node(0, 7, [1], comm_type=9), node(1, 4, [0])), "never gets to run 'node0'.*cycle"),
    ],
)
def test_a_chakra_trace_that_cannot_be_used_is_refused(chakra, content, cause):
    with pytest.raises(InputError, match=cause):
        lengths(chakra(content), 1)


def test_chakra_without_its_extra_says_how_to_get_it(chakra, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf.message", None)
    with pytest.raises(InputError, match="pip install protobuf"):
        chakra(et(node(0, 4)))
