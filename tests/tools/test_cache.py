import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from upn512.protocol import RunError, SwitchConfig
from upn512.tools import cache, cached, replacing, run_tool, write_atomically


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UPN_CACHE_DIR", str(tmp_path / "cache"))


def fill(folder):
    (folder / "product").write_text("whole")


def test_an_entry_follows_the_content_of_its_inputs_not_their_place(tmp_path):
    builds = []
    here, there = tmp_path / "a.v", tmp_path / "other" / "a.v"
    there.parent.mkdir()
    here.write_text("one")
    there.write_text("one")
    first = cached("kind", [here], builds.append)
    assert cached("kind", [there], builds.append) == first
    assert len(builds) == 1
    there.write_text("two")
    assert cached("kind", [there], builds.append) != first


def test_different_keys_never_share_a_digest():
    keys = [["ab", "c"], ["a", "bc"], [["a"], "b"], [["a", "b"]], [1], ["1"], [b"1"], [{"a": 1}], [{"a": 2}]]
    keys += [[SwitchConfig()], [SwitchConfig(ecc=True)]]
    assert len({cache.digest(key) for key in keys}) == len(keys)
    assert cache.digest([{"a": 1, "b": 2}]) == cache.digest([{"b": 2, "a": 1}])


def test_an_interrupted_build_leaves_no_entry(tmp_path):
    def interrupted(folder):
        (folder / "product").write_text("ha")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("kind", [1], interrupted)
    assert not list(tmp_path.rglob("product"))
    assert (cached("kind", [1], fill) / "product").read_text() == "whole"


def test_a_killed_build_leaves_no_entry_and_no_lock(tmp_path):
    script = (
        "import os; from upn512.tools import cached\n"
        "cached('kind', [1], lambda folder: ((folder / 'product').touch(), os.kill(os.getpid(), 9)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    entry = cached("kind", [1], fill)
    assert list(tmp_path.rglob("product")) == [entry / "product"]
    assert (entry / "product").read_text() == "whole"


def test_two_builders_at_once_build_once():
    builds, second_builder = [], threading.Event()

    def build(folder):
        builds.append(folder)
        if len(builds) > 1:
            second_builder.set()
        second_builder.wait(0.3)
        fill(folder)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: cached("kind", [1], build), range(2))
    assert first == second
    assert len(builds) == 1


def test_the_source_digest_sees_hdl_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE_ROOT", tmp_path)

    def after_writing(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return cache.source_digest.__wrapped__()

    first = after_writing("rtl/link/mac.py", "a")
    assert after_writing("rtl/link/__pycache__/mac.pyc", "a") == first
    assert after_writing("host/xpu.py", "a") == first
    edits = [after_writing(name, "b") for name in ("rtl/link/mac.py", "protocol/x.py", "export/ram.v")]
    assert len({first, *edits}) == 4


def test_a_cache_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(RunError, match="UPN_CACHE_DIR"):
        cached("kind", [1], fill)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    target = tmp_path / "out"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as scratch:
        scratch.write_text("ne")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_a_write_follows_links_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "out", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_atomically(link, "new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)


def test_a_pipe_is_written_to_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(tmp_path / "pipe", b"data")
        assert reader.read() == b"data"


def test_a_failed_tool_shows_its_first_error_and_the_end_of_its_log(tmp_path):
    with pytest.raises(RunError) as failure:
        run_tool(["sh", "-c", "echo '%Error: first' >&2; seq 1000 1100; exit 3"], log=tmp_path / "log")
    message = str(failure.value)
    assert message.startswith("sh failed with exit status 3")
    assert "%Error: first" in message and message.endswith("1100") and "1050" not in message
    assert "1050" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("command", "timeout", "cause"),
    [
        (["sleep", "600"], 0.05, "did not finish"),
        (["sh", "-c", "kill -9 $$"], None, "was killed"),
        (["./no-such-tool"], None, "could not start no-such-tool"),
    ],
)
def test_a_tool_that_hangs_dies_or_is_absent_is_a_failure(command, timeout, cause):
    with pytest.raises(RunError, match=cause):
        run_tool(command, timeout=timeout)
