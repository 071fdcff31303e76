"""The runner on a real Dask scheduler with two workers, all on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from upn512.verif.regression import cluster as dask_cluster

FAULTY = Path(__file__).with_name("faulty_bench.py")
PATIENCE = 600


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and the processes of the scheduler and two workers."""
    (tmp_path / "meeting").mkdir()
    env = os.environ | {"MEETING_FOLDER": str(tmp_path / "meeting")}
    contact, processes = tmp_path / "scheduler.json", []

    def start(*words):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *words, *local, "--scheduler-file", contact]
        processes.append(subprocess.Popen(command, env=env, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        yield json.loads(contact.read_text())["address"], processes
    finally:
        (tmp_path / "meeting" / "go").touch()
        for process in processes:
            process.kill()
            process.wait()


def test_the_cases_of_a_killed_worker_finish_on_the_other(cluster, upn, tmp_path):
    address, (_, *workers) = cluster
    meeting = tmp_path / "meeting"

    def kill_one_in_mid_run():
        try:
            wait_for(lambda: all(any(meeting.glob(f"*-{worker.pid}")) for worker in workers))
            workers[0].kill()
            workers[0].wait()
        finally:
            (meeting / "go").touch()

    words = ["--module", FAULTY, "--test", "meets_the_others", "--sim", "icarus", "--seeds", 3]
    with ThreadPoolExecutor(1) as pool:
        killer = pool.submit(kill_one_in_mid_run)
        outcome = upn("regress", *words, "--scheduler", address, "--out", tmp_path, "--json")
        killer.result()
    assert (outcome.status, outcome.json["passed"], outcome.json["failed"]) == (0, 3, 0)
    (interrupted,) = (mark.name.split("-")[0] for mark in meeting.glob(f"*-{workers[0].pid}"))
    assert (meeting / f"{interrupted}-{workers[1].pid}").exists()


@pytest.mark.parametrize(("victims", "words"), [(slice(1, 3), "every worker"), (slice(0, 1), "127.0.0.1")])
def test_a_run_ends_when_its_workers_or_its_scheduler_die(
    cluster, upn, tmp_path, monkeypatch, victims, words
):
    address, processes = cluster
    monkeypatch.setattr(dask_cluster, "NO_WORKER_SECONDS", 1)
    monkeypatch.setattr(dask_cluster, "CONNECT_SECONDS", 3)

    def kill_in_mid_run():
        wait_for(lambda: len(list((tmp_path / "meeting").iterdir())) == 2)
        for process in processes[victims]:
            process.kill()

    tests = ["--module", FAULTY, "--test", "meets_the_others", "--sim", "icarus", "--seeds", 3]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kill_in_mid_run)
        outcome = upn("regress", *tests, "--scheduler", address, "--out", tmp_path, "--json")
    (failure,) = outcome.json["failures"]
    assert (outcome.status, outcome.json["failed"], failure["cause"]) == (1, 3, "its worker was lost")
    assert words in failure["message"]
    assert 'errors="3"' in (tmp_path / "junit.xml").read_text()


def test_a_result_is_fetched_where_a_hang_cannot_keep_the_process_alive():
    remote = SimpleNamespace(result=threading.current_thread, add_done_callback=lambda call: call(remote))
    client = SimpleNamespace(submit=lambda *_, **__: remote)
    with dask_cluster._WatchedExecutor(client, "nowhere") as executor:
        fetcher = executor.submit(print).result()
    assert fetcher.daemon and fetcher is not threading.current_thread()


def test_without_dask_the_message_names_the_extra(upn, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    words = ["--module", FAULTY, "--test", "passes", "--out", tmp_path]
    outcome = upn("regress", *words, "--scheduler", "never-used")
    assert outcome.status == 2
    assert "upn512[cluster]" in outcome.stderr


def test_an_address_without_a_scheduler_is_refused(upn, monkeypatch, tmp_path):
    monkeypatch.setattr(dask_cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        outcome = upn(
            "regress", "--module", FAULTY, "--test", "passes", "--out", tmp_path, "--scheduler", address
        )
    assert outcome.status == 2
    assert "no Dask scheduler answers" in outcome.stderr
