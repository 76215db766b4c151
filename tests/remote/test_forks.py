"""A process that forks while another of its threads is in the middle of a call."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire as ow
from opwire_kernels import locks
from tests.remote.mock import answer, assert_negated, negs, reply
from tests.support import DEVICES

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")

FIRST_CALLS = """
import asyncio, os, sys, opwire as ow
blocking, awaited = ow.connect(sys.argv[1]), ow.connect_async(sys.argv[1])
sys.addaudithook(lambda event, details: event == "import" and print(details[0], flush=True))
blocking.neg(1)
asyncio.run(awaited.neg(1))
os._exit(0)
"""


def assert_works_in_a_child(check):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            check()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_both_the_child_and_the_call_under_way_get_their_answers(mock, url, connect):
    executor, jobs = connect(url), negs(2)
    arrived, forked = threading.Event(), threading.Event()

    def stall(sock):
        arrived.set()
        forked.wait(60)
        sock.sendall(reply(200, answer(jobs[:1])))

    mock.script = [stall]
    with ThreadPoolExecutor(1) as thread:
        under_way = thread.submit(executor.run, jobs[:1])
        assert arrived.wait(60)
        try:
            assert_works_in_a_child(lambda: assert_negated(jobs[1:], executor.run(jobs[1:])))
        finally:
            forked.set()
        assert_negated(jobs[:1], under_way.result())


def test_a_call_imports_nothing_so_no_child_inherits_half_a_module(url):
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALLS, url], text=True) == ""


@pytest.mark.parametrize("device", DEVICES[:2])
def test_a_local_place_works_whatever_locks_were_held(device):
    place, x = ow.place(device), np.ones((3, 1, 7, 5), "f4")
    held = list(locks._LOCKS)
    assert place._executor._plans._lock in held
    for lock in held:
        lock.acquire()
    try:
        assert_works_in_a_child(lambda: np.testing.assert_equal(place.neg(x), -x))
    finally:
        for lock in held:
            lock.release()
