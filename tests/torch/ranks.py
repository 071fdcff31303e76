"""What each of 4 ranks checks under torchrun. Every check gets a fabric of its own."""

import copy
import json
import os
import random
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import upn512.torch  # noqa: F401

RANK, RANKS = int(os.environ["RANK"]), range(4)
FOLDER = Path(sys.argv[1])
outcomes = {}


def start():
    dist.init_process_group("upn", timeout=timedelta(seconds=120))


def save():
    (FOLDER / f"{RANK}.json").write_text(json.dumps(outcomes))


def reduced(values, dtype, op=ReduceOp.SUM):
    tensor = torch.tensor([values[RANK]] * 5, dtype=torch.float64).to(dtype)
    dist.all_reduce(tensor, op)
    (value,) = set(tensor.double().tolist())
    return value


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 24), nn.Tanh(), nn.Linear(24, 7))


def batch(rank):
    return torch.randn(3, 8, generator=torch.Generator().manual_seed(rank))


def assert_mean_gradients(model, ranks=RANKS, **tolerance):
    reference = network()
    reference(torch.cat([batch(rank) for rank in ranks])).square().mean().backward()
    model(batch(RANK)).square().mean().backward()
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        whole = ours.grad.full_tensor() if hasattr(ours.grad, "full_tensor") else ours.grad
        torch.testing.assert_close(whole, theirs.grad, **tolerance)


def check_the_switch_rounds_once():
    assert dist.get_backend() == "upn"
    assert reduced([1e8, 1, -1e8, 1], torch.float32) == 2
    assert reduced([256, 1, 1, 0], torch.bfloat16) == 258
    assert reduced([1, 2, 3, -4], torch.float16, ReduceOp.MIN) == -4
    assert reduced([1, 2, 3, -4], torch.int32, ReduceOp.MAX) == 3
    assert reduced([1, 2, 3, 4], torch.float8_e5m2) == 10
    assert reduced([1, 2, 3, 4], torch.float32, ReduceOp.PREMUL_SUM(0.5)) == 5


def check_the_mean():
    assert reduced([96, 96, 448, 384], torch.float8_e4m3fn, ReduceOp.AVG) == 256
    assert reduced([1, 2, 3, 4], torch.float64, ReduceOp.AVG) == 2.5
    with pytest.raises(RuntimeError, match="avg is not defined for int32"):
        reduced([1, 2, 3, 4], torch.int32, ReduceOp.AVG)


def check_the_hosts_reduce_the_rest():
    assert reduced([1e17, 1, -1e17, 1], torch.float64) == 1
    assert reduced([1 << 40, 1, 2, 3], torch.int64) == (1 << 40) + 6
    assert reduced([1, 2, 3, 4], torch.bfloat16, ReduceOp.PRODUCT) == 24
    assert reduced([1, 2, 4, 9], torch.uint8, ReduceOp.BXOR) == 14
    assert reduced([1, 1, 0, 1], torch.bool, ReduceOp.MIN) == 0


def check_any_layout():
    whole = torch.full((3, 4), RANK + 1.0)
    dist.all_reduce(whole.T[::2])
    assert whole.tolist() == [[10, RANK + 1, 10, RANK + 1]] * 3
    scalar, turned = torch.tensor(1.0, requires_grad=True), torch.tensor([1j])
    for tensor in (scalar, turned, torch.empty(0, 3)):
        dist.all_reduce(tensor)
    assert (scalar.item(), turned.item()) == (4, 4j)
    with torch.inference_mode():
        assert reduced([1, 2, 3, 4], torch.float32) == 10


def check_rooted_collectives():
    tensor = torch.tensor([RANK, 1.0])
    dist.reduce(tensor, 2)
    assert tensor.tolist() == ([6, 4] if RANK == 2 else [RANK, 1])
    dist.broadcast(tensor, 2)
    assert tensor.tolist() == [6, 4]
    dist.barrier()


def check_gather_and_scatter():
    blocks, mine = [torch.zeros(2, dtype=torch.int64) for _ in RANKS], torch.tensor([RANK, 7])
    dist.gather(mine, blocks if RANK == 1 else None, 1)
    dist.scatter(mine, blocks[::-1] if RANK == 1 else None, 1)
    assert mine.tolist() == [3 - RANK, 7]


def check_even_blocks():
    mine, out = torch.arange(4.0) + 10 * RANK, torch.zeros(4)
    dist.all_to_all_single(out, mine)
    assert out.tolist() == [RANK + 10 * rank for rank in RANKS]
    dist.reduce_scatter_single(out[RANK : RANK + 1], mine)
    dist.all_gather_single(out, out[RANK : RANK + 1])
    assert out.tolist() == [60, 64, 68, 72]
    objects = [None] * 4
    dist.all_gather_object(objects, "x" * RANK)
    assert objects == ["", "x", "xx", "xxx"]


def check_uneven_blocks():
    sent, received = [(RANK + 2 * to) % 3 for to in RANKS], [(by + 2 * RANK) % 3 for by in RANKS]
    out = torch.zeros(sum(received), 2)
    dist.all_to_all_single(out, torch.full((sum(sent), 2), float(RANK)), received, sent)
    assert out.tolist() == [[by, by] for by in RANKS for _ in range(received[by])]
    for dtype in (torch.float32, torch.int64):
        blocks = [torch.zeros(rank, dtype=dtype) for rank in RANKS]
        dist.all_gather(blocks, torch.full([RANK], RANK, dtype=dtype))
        assert torch.cat(blocks).tolist() == [1, 2, 2, 3, 3, 3]
        out = torch.zeros(RANK, dtype=dtype)
        dist.reduce_scatter(out, blocks)
        assert out.tolist() == [4 * RANK] * RANK


def check_subgroups_in_any_order():
    groups = {ranks: dist.new_group(ranks) for ranks in ((0, 1), (1, 2, 3), (0, 3), (2,))}
    mine = [ranks for ranks in groups if RANK in ranks][:: 1 if RANK % 2 else -1]
    tensors = [torch.tensor([float(RANK)]) for _ in mine]
    works = [
        dist.all_reduce(tensor, group=groups[ranks], async_op=True)
        for tensor, ranks in zip(tensors, mine, strict=True)
    ]
    torch.futures.wait_all([work.get_future() for work in works])
    assert [tensor.item() for tensor in tensors] == [sum(ranks) for ranks in mine]
    if RANK:
        tensor = torch.tensor([RANK])
        dist.broadcast(tensor, 3, groups[1, 2, 3])
        assert tensor.item() == 3
        dist.destroy_process_group(groups[1, 2, 3])
    dist.barrier()


def check_work_is_asynchronous():
    tensor, word = torch.ones(3), torch.zeros(1)
    if RANK == 1:
        dist.recv(word, 0)
    work = dist.all_reduce(tensor, async_op=True)
    doubled = work.get_future().then(lambda future: 2 * future.value()[0])
    if RANK == 0:
        assert not work.is_completed() and not doubled.done()
        with pytest.raises(RuntimeError, match="has not ended within"):
            work.wait(timedelta(milliseconds=20))
        dist.send(word, 1)
    while not work.is_completed():
        time.sleep(0.01)
    assert work.is_success() and doubled.wait().tolist() == [8] * 3


def check_messages():
    out, right, left = torch.zeros(5000), (RANK + 1) % 4, (RANK - 1) % 4
    ring = [dist.P2POp(dist.isend, out + RANK, right), dist.P2POp(dist.irecv, out, left)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert (out == left).all()
    word = torch.tensor([RANK])
    if RANK:
        dist.send(word, 0, tag=RANK // 3)
    else:
        heard = [(dist.recv(word, tag=tag), word.item()) for tag in (1, 0, 0)]
        assert heard[0] == (3, 3) and sorted(heard[1:]) == [(1, 1), (2, 2)]


def check_bad_calls_harm_nothing():
    with pytest.raises(RuntimeError, match=r"rank 0 called all-reduce of 8 bytes .* rank 3 all-reduce of 12"):
        dist.all_reduce(torch.ones(2 + RANK // 3))
    with pytest.raises(ValueError, match="5 rows cannot be shared"):
        dist.all_to_all_single(torch.ones(5), torch.ones(5))
    with pytest.raises(ValueError, match="must have 16 bytes"):
        dist.all_gather_single(torch.ones(5), torch.ones(1))
    with pytest.raises(ValueError, match="dense CPU tensors"):
        dist.all_reduce(torch.eye(2).to_sparse())
    assert reduced([1, 2, 3, 4], torch.float32) == 10


def check_beside_gloo():
    gloo = dist.new_group(backend="gloo")
    assert reduced([1, 2, 3, 4], torch.float32) == 10
    dist.barrier(gloo)


def check_ddp():
    assert_mean_gradients(DistributedDataParallel(network(), bucket_cap_mb=1e-4, find_unused_parameters=True))
    pair, _ = dist.new_subgroups(2)
    assert_mean_gradients(DistributedDataParallel(network(), process_group=pair), [RANK & 2, RANK | 1])


def check_ddp_hooks():
    halved, low_rank = DistributedDataParallel(network()), DistributedDataParallel(network())
    halved.register_comm_hook(None, default_hooks.fp16_compress_hook)
    assert_mean_gradients(halved, atol=1e-3, rtol=1e-2)
    # This hook waits for further collectives inside a future's callback.
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    low_rank.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(3):
        low_rank(batch(RANK)).sum().backward()
    gradients = [None] * 4
    dist.all_gather_object(gradients, low_rank.module[0].weight.grad.tolist())
    assert state.total_numel_after_compression and all(each == gradients[0] for each in gradients)


def check_fsdp():
    assert_mean_gradients(fully_shard(network()))
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    mixed = fully_shard(network(), mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    assert_mean_gradients(mixed, atol=2e-3, rtol=5e-2)


def check_tensor_parallelism():
    whole = network()
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    split = parallelize_module(copy.deepcopy(whole), init_device_mesh("cpu", (4,)), plan)
    torch.testing.assert_close(split(batch(0)) + 0, whole(batch(0)))


def check_races_change_nothing():
    reports = []
    for seed in range(2):
        dist.destroy_process_group()
        os.environ["UPN_REPORT"] = str(report := FOLDER / f"race{seed}.json")
        start()
        pair, _ = dist.new_subgroups(2)
        model = DistributedDataParallel(network(), bucket_cap_mb=1e-4)
        pauses = random.Random(4 * seed + RANK)
        for _ in range(4):
            time.sleep(pauses.random() / 10)
            work = dist.all_reduce(torch.ones(1000 + 9000 * (RANK // 2)), group=pair, async_op=True)
            time.sleep(pauses.random() / 10)
            model(batch(RANK)).sum().backward()
            work.wait()
        reports.append(report)
    dist.destroy_process_group()
    del os.environ["UPN_REPORT"]
    start()
    first, second = (json.loads(report.read_text()) for report in reports)
    assert first == second and first["cycles"] and not first["raced"]


def check_a_rank_dies():
    model = DistributedDataParallel(network())
    dist.barrier()
    if RANK == 0:
        outcomes["check_a_rank_dies"] = None
        save()
        if not os.fork():  # As a data loader would, the child outlives the rank.
            while (
                not (FOLDER / "1.json").exists() and (FOLDER / "0.json").stat().st_mtime > time.time() - 200
            ):
                time.sleep(0.1)
        os._exit(0)  # With any other status, torchrun would stop the rest before they noticed.
    with pytest.raises(RuntimeError, match="rank 0 has died"):
        model(batch(RANK)).sum().backward()
    with pytest.raises(RuntimeError, match="rank 0 has died"):
        dist.recv(torch.zeros(1), 0)


for name, check in [each for each in globals().items() if each[0].startswith("check_")]:
    start()
    try:
        outcomes[name] = check()
    except (Exception, pytest.fail.Exception):
        outcomes[name] = traceback.format_exc(6)
    dist.destroy_process_group()
save()
