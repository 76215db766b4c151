"""Children, their memory, and their end."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from opwire_kernels.isolation import ChildDied, Sandbox, SharedMemory
from tests.servers import eventually, is_running


@pytest.fixture
def sandbox():
    sandbox = Sandbox()
    yield sandbox
    sandbox.close()


def test_calls_return_or_raise_in_one_warm_child(sandbox):
    pid = sandbox.call("os:getpid")
    with pytest.raises(ValueError, match="invalid literal"):
        sandbox.call("builtins:int", "x")
    assert sandbox.call("operator:mul", bytes(1 << 20), 2) == bytes(2 << 20)
    assert sandbox.call("os:getpid") == pid != os.getpid()


def test_memory_is_shared_not_copied(sandbox):
    source, target = SharedMemory(3), SharedMemory(3)
    source.view[:] = b"abc"
    names = {"a": source, "b": target, "empty": SharedMemory(0)}
    sandbox.call("builtins:exec", "b.view[:] = bytes(a.view).upper() + empty.view", names)
    assert bytes(target.view) == b"ABC"


def test_trimming_frees_the_tail():
    memory = SharedMemory(1 << 20)
    memory.view[0] = memory.view[-1] = 1
    memory.trim(1 << 16)
    assert (memory.view[0], memory.view[-1]) == (1, 0)


def test_a_lost_child_is_explained_and_replaced(sandbox):
    with pytest.raises(ChildDied, match="killed by SIGSEGV") as crash:
        sandbox.call("ctypes:string_at", 0)
    assert crash.value.signal == signal.SIGSEGV
    with pytest.raises(ChildDied, match="exited with status 3"):
        sandbox.call("os:_exit", 3)
    pid = sandbox.call("os:getpid")
    with pytest.raises(TimeoutError):
        sandbox.call("time:sleep", 600, timeout=0.05)
    assert not is_running(pid)
    assert sandbox.call("builtins:abs", -1) == 1


def test_a_child_outlives_the_thread_that_started_it(sandbox):
    pids = []
    thread = threading.Thread(target=lambda: pids.append(sandbox.call("os:getpid")))
    thread.start()
    thread.join()
    assert [sandbox.call("os:getpid")] == pids


def test_the_token_is_not_inherited(sandbox, monkeypatch):
    monkeypatch.setenv("OPWIRE_TOKEN", "secret")
    assert sandbox.call("os:getenv", "OPWIRE_TOKEN") is None


# No `__main__` guard; a fork that lives on; a child that holds the GIL and has one of its own.
PARENT = """
import os, sys
from opwire_kernels.isolation import Sandbox
sandbox = Sandbox()
sandbox.call("os:getpid")
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
sandbox.call("builtins:exec", '''
import ctypes, os, subprocess
print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
ctypes.PyDLL(None).sleep(600)
''')
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the GIL must be free")
def test_a_stuck_child_dies_with_its_killed_parent(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(PARENT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script], **pipes) as parent:
        pids = [int(word) for word in parent.stdout.readline().split()]
        assert len(pids) == 2 and all(map(is_running, pids))
        parent.kill()
        eventually(lambda: not any(map(is_running, pids)))
