"""A real server with clients in this process."""

import json
import os
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from upn512.protocol import InputError, RunError
from upn512.service.channel import Channel, connect, listen
from upn512.service.client import Client, start_server
from upn512.service.messages import Join, Kind, Post, Ready
from upn512.service.settings import Settings

LONG = 600


@pytest.fixture(autouse=True)
def on_the_model(monkeypatch):
    monkeypatch.setenv("UPN_ENGINE", "model")


def all_reduce(client, ticket, value):
    post = Post(ticket, Kind.ALL_REDUCE, "0", (0, 1), LONG, "float32", (4,), op="sum")
    future = client.post(post, np.float32(value).tobytes())
    client.follow(ticket, blocks=True)
    return future


def test_a_job_has_a_private_socket_and_ends_with_a_report(tmp_path, monkeypatch, capfd):
    (deep := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    monkeypatch.setenv("UPN_REPORT", str(tmp_path / "report.json"))
    path = start_server(2, LONG)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
    with pytest.raises(RunError, match="a job of 2 ranks has no place"):
        Client(path, 2)
    with ThreadPoolExecutor(2) as pool:
        clients = list(pool.map(Client, [path] * 2, range(2)))
    assert not list(deep.iterdir())
    futures = [all_reduce(client, 0, 1.5) for client in clients]
    assert [future.result(LONG)[0] for future in futures] == [np.float32(3).tobytes()] * 2
    for client in clients:
        client.leave()
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["collectives"] == {"all-reduce": {"count": 1, "bytes": 4, "us": report["cycles"] / 800}}
    assert report["reduce_added"] == 2 and report["cycles"] > 2 * 200
    assert f"simulated communication time {report['communication_us']:.1f} us" in capfd.readouterr().err
    with pytest.raises(RunError, match="has left"):
        all_reduce(clients[0], 1, 0)


def test_a_rank_that_dies_gives_the_other_an_error():
    path = start_server(2, LONG)
    mortal = connect(path)
    mortal.send(Join(1))
    client = Client(path, 0)
    assert mortal.receive() == (Ready(), b"")
    waiting = all_reduce(client, 0, 1)
    mortal.close()
    with pytest.raises(RunError, match="rank 1 has died"):
        waiting.result(LONG)
    client.leave()


def test_a_server_that_dies_gives_the_ranks_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    listener, path = listen(1)
    with listener, ThreadPoolExecutor(1) as pool:
        joining = pool.submit(Client, path, 0)
        server = Channel(listener.accept()[0])
        assert server.receive() == (Join(0), b"")
        server.send(Ready())
    waiting = all_reduce(joining.result(), 0, 1)
    server.close()
    with pytest.raises(RunError, match="the fabric's process has died"):
        waiting.result(LONG)


def test_a_bad_setting_reaches_the_ranks(monkeypatch):
    monkeypatch.setenv("UPN_PRESET", "7g")
    with pytest.raises(RunError, match="could not start: the preset must be one of"):
        Client(start_server(1, LONG), 0)


def test_a_rank_that_never_joins_is_named():
    with pytest.raises(RunError, match="rank 1 did not join within 2 s"):
        Client(start_server(2, 2), 0)


@pytest.mark.parametrize("name", ["UPN_BER", "UPN_SEED", "UPN_ALGO", "UPN_PATIENCE", "UPN_REPORT"])
def test_a_setting_that_cannot_be_used_is_named(name):
    with pytest.raises(InputError, match=name):
        Settings.read({name: "no/such/thing"})


def test_a_channel_refuses_another_user(monkeypatch):
    ours, theirs = socket.socketpair()
    user = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    with theirs, pytest.raises(PermissionError, match=f"belongs to user {user}"):
        Channel(ours)


@pytest.mark.parametrize("header", [b"\x80\x04K\x01.", b'["Join", {}]', b'["Other", {}]', b"7"])
def test_a_channel_takes_only_its_own_messages_in_json(header):
    ours, theirs = socket.socketpair()
    with theirs, pytest.raises(RunError, match="malformed"):
        theirs.sendall(len(header).to_bytes(4) + header)
        Channel(ours).receive()
