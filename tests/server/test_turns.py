"""Requests take turns between jobs. The tests read the order of events, and time nothing."""

import numpy as np

from opwire_kernels.executor import LocalExecutor
from opwire_kernels.jobs import OpJob
from tests.server import clients as c
from tests.servers import eventually

# Each is a job of its own, since it is too large to join a group.
LARGE = np.arange(1 << 19, dtype=np.float32)


def batch(folder, name, count):
    """Jobs that each leave a mark as they start, and then take a moment."""
    marks = [str(folder / f"{name}{number}") for number in range(count)]
    return [c.neg(LARGE + at, rig="sleep", seconds=0.02, touch=x) for at, x in enumerate(marks)]


def test_a_small_call_waits_for_one_job_and_batches_alternate(rigged, tmp_path):
    gate = c.neg(LARGE, rig="wait", touch=str(tmp_path / "gate"))
    first, second = batch(tmp_path, "a", 4), batch(tmp_path, "b", 4)
    with c.sent(rigged, first[0], gate, *first[1:]) as a:
        eventually((tmp_path / "gate").exists)
        with c.sent(rigged, second[0], gate, *second[1:]) as b:
            eventually(lambda: c.metric(rigged, "opwire_queue_depth") == 1)
            (tmp_path / "gate").unlink()
            # Now the first batch waits, and the second has had a turn.
            eventually((tmp_path / "gate").exists)
            with c.sent(
                rigged, c.neg(rig="sleep", seconds=0.02, touch=str(tmp_path / "small"))
            ) as small:
                eventually(lambda: c.metric(rigged, "opwire_queue_depth") == 2)
                (tmp_path / "gate").unlink()
                c.assert_negated(c.read_results(small)[0])
            answers = c.read_results(b), c.read_results(a)
    order = [x.name for x in sorted(tmp_path.iterdir(), key=lambda x: x.stat().st_mtime_ns)]
    assert order == ["a0", "b0", "a1", "small", "a2", "b1", "a3", "b2", "b3"]
    for outcomes in answers:
        for outcome, shift in zip(outcomes, [0, 0, 1, 2, 3], strict=True):
            c.assert_negated(outcome, LARGE + shift)


def test_small_inputs_that_mean_much_work_do_not_share_a_group():
    square, executor = np.ones((256, 256), np.float32), LocalExecutor("cpu")
    light, heavy = OpJob("neg", [c.X], {}), OpJob("matmul", [square, square], {})
    assert len(executor.run([light, light, heavy, light], most_work=1e5)) == 3
    assert len(executor.run([light] * 100, most_work=1e5)) == 100
    new = [OpJob("neg", [np.ones(size)], {}) for size in range(100)]
    assert len(executor.run(new, most_work=1e5)) == 32 and len(executor.run(new)) == 100


def test_groups_that_end_early_keep_every_result_in_its_place(plain):
    jobs = [c.job("broadcast_to", np.uint8([at]), shape=[1 << 22]) for at in range(6)]
    jobs[1:1], jobs[4:4] = [{"op": 7}], [c.job("sinn", c.X), {"op": 7}]
    outcomes = c.results(plain, *jobs, *(c.neg(np.ones(size)) for size in range(70)))
    good = [c.array(each["outputs"][0]) for each in outcomes if "outputs" in each]
    assert [at for at, code in enumerate(c.codes(outcomes)) if code != "ok"] == [1, 4, 5]
    assert [x[0] for x in good[:6]] == list(range(6)) and list(map(len, good[6:])) == list(
        range(70)
    )
