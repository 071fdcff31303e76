"""SimAI workloads and AICB tables, and the ways in which any job's files may be packed."""

import gzip
import tarfile
import zipfile

import pytest

from upn512.protocol import InputError
from upn512.workloads.jobs import read_job, sources

HEAD = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2"
ROWS = [
    "first -1 1000 ALLGATHER 64 2000 REDUCESCATTER 0 3000 ALLREDUCE 4096 100",
    "second -1 4000 ALLTOALL_EP 128 5000 NONE 0 6000 REDUCESCATTER_DP_EP 40000000000 100",
]
TOTALS = {
    "all-gather": {"count": 1, "bytes": 64},
    "reduce-scatter": {"count": 2, "bytes": 40_000_000_000},
    "all-reduce": {"count": 1, "bytes": 4096},
    "all-to-all": {"count": 1, "bytes": 128},
}
COLUMNS = (
    "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count"
)


def simai(head=HEAD, rows=ROWS):
    return "\n".join([head, str(len(rows)), *rows])


def call(kind, group, ranks, size, stage="step", elapsed=None, algbw=None):
    return f"CommType.{kind},CommGroup.{group},{ranks},{size},{stage},None,None,,{elapsed},{algbw},None,1"


END = "CommType.epoch_end,None,None,0,,None,None,,None,None,None,1"
TABLE = "\n".join(
    [
        "[rank0 ~ rank15]",
        COLUMNS,
        call("barrier", "all", 16, 999, "init"),
        END,
        call("computation", "all", None, "((2, 3), (3, 4))", elapsed=7000),
        call("all_reduce", "tp_group", 2, 0),
        call("all_gather_into_tensor", "dp_group", 8, "100.0"),
        END,
    ]
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "job"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_job(path, **options)

    return read


def groups(job):
    return {each.group.name: list(each.group.instances[0]) for each in job.programs[0].listed}


def test_groups_lie_in_megatrons_order(read):
    job = read(simai(f"{HEAD} ep: 2 pp: 3 vpp: 1 ga: 1 all_gpus: 24"))
    assert job.collectives == TOTALS
    assert groups(job) == {"tp": [0, 1], "dp": [0, 2, 4, 6], "ep": [0, 2], "dp_ep": [0, 4]}
    for transfer in job.programs[0].listed:
        assert sorted(xpu for members in transfer.group.instances for xpu in members) == list(range(24))


def test_experts_take_adjacent_xpus_if_the_data_parallel_ranks_are_too_few(read):
    assert groups(read(simai(f"{HEAD} ep: 4 all_gpus: 4")))["ep"] == [0, 1, 2, 3]


def test_the_size_is_the_users_or_the_files_or_the_default(read):
    sized = simai(f"{HEAD} all_gpus: 4")
    assert [read(sized, xpus=6).xpus, read(sized, default_xpus=32).xpus] == [6, 4]
    assumed = read(simai(), default_xpus=32)
    assert assumed.xpus == 32 and "32 xPUs" in assumed.notes[0]
    assert groups(read(simai("MICRO", ROWS[:1]))) == {"all": list(range(8)), "dp": list(range(8))}


def test_the_backward_pass_runs_up_the_rows_and_waits_for_no_weight_gradient(read):
    tasks = read(simai()).programs[0].tasks
    assert [task.us for task in tasks if not task.transfer] == [1, 4, 5, 6, 2, 3, 0.2]
    gradients = {number for number, task in enumerate(tasks) if task.stream in ("dp", "dp_ep")}
    assert len(gradients) == 2
    assert [task.name for task in tasks if gradients & set(task.after)] == ["update"]


def test_checkpoints_repeat_the_forward_pass_but_not_the_totals(read):
    job = read(simai(f"{HEAD} checkpoints: 1 0 checkpoint_initiates: 1 1"))
    assert [task.us for task in job.programs[0].tasks if not task.transfer][:4] == [1, 4, 1, 5]
    assert job.collectives == TOTALS


@pytest.mark.parametrize("spelling", ["pp_comm 500", "pp_comm: 500.0"])
def test_each_virtual_stage_of_each_micro_batch_sends_both_ways(read, spelling):
    job = read(simai(f"{HEAD} pp: 4 vpp: 2 ga: 3 all_gpus: 16 checkpoints: 0 {spelling}"))
    (program,) = job.programs
    sends = [task.transfer for task in program.tasks if task.stream == "pp send"]
    assert [(each.size, each.group.instances[0]) for each in sends] == [(500, (0, 4))] * 12
    assert program.bubble == 3 / 6 and job.collectives == TOTALS


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(" ", " \t  ").replace("\n", " \r\n\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("first", "the first layer").replace("4096", "4,096"),
        lambda text: text.lower().encode("utf-8-sig"),
        lambda text: f"# für GPT\n{text}  # last\n".encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_workload_saved_another_way_is_the_same(read, saved):
    assert read(saved(simai())).collectives == TOTALS


def test_a_table_lists_start_up_but_its_step_leaves_that_out(read):
    job = read(TABLE)
    assert job.collectives == {
        "barrier": {"count": 1, "bytes": 999},
        "all-reduce": {"count": 1, "bytes": 0},
        "all-gather": {"count": 1, "bytes": 100},
    }
    assert (job.xpus, groups(job)["dp"]) == (16, list(range(0, 16, 2)))
    tasks = job.programs[0].tasks
    assert [(task.stream, task.us, task.after) for task in tasks] == [
        ("compute", 7, ()),
        ("tp", 0, (0,)),
        ("dp", 0, (1,)),
    ]


def test_a_table_with_semicolons_and_no_line_of_ranks_is_the_same(read):
    job = read(TABLE.partition("\n")[2].replace(",", ";") + "\n;;;;;;;;;;;\n")
    assert (job.xpus, job.collectives) == (16, read(TABLE).collectives)


def test_the_log_of_a_run_has_milliseconds(read):
    rows = [call("computation", "all", None, "((2 3))", elapsed=1.5, algbw=0), call("reduce", "all", 2, 8)]
    assert read("\n".join([COLUMNS, *rows, END, *rows, END])).programs[0].tasks[0].us == 1500


def test_a_table_has_a_program_for_each_pipeline_stage(read):
    def stage(number, message):
        forward = [call("all_reduce", "tp_group", 2, 8), call(message, "pp_group", 1, 64, "forward_step")]
        ranks = f"[ pp_stage{number}: [rank{2 * number}, rank{2 * number + 1}] ]"
        return [ranks, COLUMNS, call("all_reduce", "pp_group", 4, 8, "init"), END, *forward * 6, END]

    job = read("\n".join([*stage(0, "isend"), *stage(3, "irecv")]))
    assert job.xpus == 8 and job.collectives == {"all-reduce": {"count": 7, "bytes": 56}}
    assert [(program.rank, program.bubble) for program in job.programs] == [(0, 0.5), (6, 0.5)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("Dear diary", "not a SimAI workload.*'Dear diary'"),
        (HEAD, "ends after its first line"),
        (simai().replace("\n2\n", "\n839\n"), "line 2 counts 839 rows, but 2 follow"),
        (simai().replace("\n2\n", "\n1\n"), "line 2 counts 1 rows, but 2 follow"),
        (simai().replace("\n2\n", "\n"), "line 2 must be the number of rows"),
        (simai()[:-4], "line 4: a row has 12 fields, and this one has 11"),
        (simai().replace("ALLGATHER", "ALGATHER"), "line 3: 'ALGATHER' is not.*did you mean 'ALLGATHER'"),
        (simai().replace(" 64 ", " -64 "), "line 3: the bytes of the forward pass must be"),
        (simai().replace("5000", "nan"), "line 4: the time of the input gradient must be"),
        (simai(f"{HEAD} pp: 2 all_gpus: 6"), "6 xPUs do not divide into .* of 2 in 2 pipeline stages"),
        (simai(f"{HEAD} ep: 3 all_gpus: 8"), "8 xPUs cannot form ep groups of 3"),
        (simai(f"{HEAD} all_gpus: 1e12"), "from 1 to 262,144 xPUs"),
        (simai(f"{HEAD} pp: 2 ga: 1e12 pp_comm 1"), "at most 1,048,576 operations"),
        (simai(f"{HEAD} checkpoints: 2 0"), "a count and as many layers"),
        (simai(f"{HEAD} ep:"), "ep must be followed by one number"),
        (TABLE.replace("msg_size", "size"), "no column msg_size"),
        (TABLE.replace("all_reduce", "gossip"), "line 6: 'CommType.gossip' is not a collective"),
        (TABLE[:-20], "line 8: the header has 12 fields"),
        (TABLE.replace("100.0", "None"), "line 7: msg_size must be a number"),
        (TABLE.replace("100.0", "17.408"), "line 7: msg_size: '17.408' is ambiguous"),
        (COLUMNS, "lists no collective"),
        (gzip.compress(simai().encode(), mtime=0)[:-12], "damaged or cut short"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, tmp_path, content, cause):
    with pytest.raises(InputError, match=f"(?s)^{tmp_path / 'job'}: .*{cause}"):
        read(content)


def test_a_table_cannot_be_resized(read):
    with pytest.raises(InputError, match="those of 16 xPUs"):
        read(TABLE, xpus=32)


def test_folders_and_archives_are_read_without_their_other_files(tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / "step.txt.gz").write_bytes(gzip.compress(simai().encode()))
    (folder / "._step.txt").write_bytes(b"\0\5")
    (folder / "LICENSE").write_text("none")
    with tarfile.open(tmp_path / "run.tgz", "w:gz") as archive:
        archive.add(folder, "run")
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    for name in ("run", "run.tgz", "run.zip"):
        assert read_job(tmp_path / name).collectives == TOTALS
    with pytest.raises(InputError, match="describes a whole job"):
        read_job(folder, tmp_path / "run.zip")
    with pytest.raises(InputError, match=r"holds no \.et"):
        read_job(tmp_path)


def test_a_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 4096)
    with pytest.raises(InputError, match="unpacked, it is larger than the limit of 4 KiB"):
        read(gzip.compress(bytes(5000)))
