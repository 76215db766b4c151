"""A runner's limits, and what is left when its candidate ends it."""

import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import opwire as ow
from tests.judging.helpers import TOKEN, judge, messages, post, python, stream
from tests.server.clients import assert_refused, metric
from tests.servers import eventually, is_running, running

pytestmark = pytest.mark.torch


def misbehaving(line):
    """A kernel that runs `line` where there are 7 elements, and is otherwise right."""
    return f"""
        import ctypes, os, pathlib, sys, time, torch
        def forward(x):
            if len(x) == 7:
                print("last words")
                {line}
            return x + x
    """


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("ctypes.string_at(0)", "crash", "killed by SIGSEGV"),
        ("os._exit(0)", "crash", "exited with status 0"),
        ("sys.exit(0)", "error", "SystemExit"),
        ("raise KeyboardInterrupt", "crash", "raised KeyboardInterrupt"),
        ("ctypes.PyDLL(None).system(b'sleep 600')", "hang", "6 s (--case-timeout)"),
        ("y = torch.ones(2**28); time.sleep(60)", "crash", "--max-runner-memory-bytes"),
        (
            "[open(f'f{n}', 'w').write('x' * 2**20) for n in range(9)], time.sleep(60)",
            "crash",
            "--max-runner-file-bytes",
        ),
    ],
)
def test_a_fatal_call_fails_its_case_and_the_others_go_on(tight, project, line, kind, words):
    report = judge(tight, misbehaving(line), dims={"N": [5, 7, 9]})
    (failure,) = report.failures
    assert failure.kind == kind and words in failure.message and failure.inputs["x"].shape == (7,)
    assert '"kernel.py", line 5' in failure.traceback and "opwire_" not in failure.traceback
    assert failure.output == "last words\n" and "last words" in str(report)
    assert json.loads(report.to_json())["failures"][0]["traceback"] == failure.traceback
    sound = judge(tight, misbehaving("pass"), dims={"N": [5, 7, 9]})
    assert report.counts["passed"] == sound.counts["passed"] * 2 // 3


def test_faults_from_before_a_crash_are_kept_and_still_shrunk(roomy, project):
    source = """
        import os, torch
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * (3 if len(x) == 5 else 2)
            @staticmethod
            def backward(ctx, g):
                return os.abort() if len(g) == 7 else g * (4 if len(g) == 6 else 2)
        forward = Double.apply
    """
    report = judge(roomy, source, dims={"N": [5, 6, 7, 8]}, grad=None)
    found = {(x.stage, x.kind): x.inputs["x"] for x in report.failures}
    assert {key: len(x) for key, x in found.items()} == {
        ("forward", "value"): 5,
        ("gradient", "value"): 6,
        ("gradient", "crash"): 7,
    }
    assert (found["forward", "value"] == 1).all()


def test_a_crash_while_shrinking_costs_only_the_shrinking(roomy, project):
    source = "import os\ndef forward(x): return os.abort() if (x == 1).all() else x * 3"
    (failure,) = judge(roomy, source).failures
    assert failure.kind == "value" and not (failure.inputs["x"] == 1).all()


def test_a_saved_crash_replays(roomy, project):
    (saved,) = judge(roomy, misbehaving("os.abort()"), dims={"N": 7}).save_failures(".")
    run = python(roomy, "-m", "opwire", "replay", saved, "--candidate", "kernel.py:forward")
    assert run.returncode == 1 and "killed by SIGABRT" in run.stdout, run.stderr


def test_a_death_outside_the_candidate_is_no_verdict_on_it(roomy, project):
    Path("spec.py").write_text(
        Path("spec.py")
        .read_text()
        .replace("x * 2", "x * 2 if len(x) != 7 else __import__('os').abort()")
    )
    report = judge(roomy, misbehaving("pass"), dims={"N": [5, 7, 9]})
    assert not report.ok and not report.failures and report.counts["not run"] == 1
    assert "N=7" in report.inconclusive and "SIGABRT" in report.inconclusive


def test_only_the_end_of_a_flood_of_output_is_kept(tight, project):
    flood = (
        "[print('x' * 2**16) for _ in range(32)], ctypes.CDLL(None).puts(b'\\x1b[2Jfrom C'), 1 / 0"
    )
    (failure,) = judge(tight, misbehaving(flood), dims={"N": 7}).failures
    assert "--max-output-bytes" in failure.output and len(failure.output) < 300
    assert failure.output.endswith("\\x1b[2Jfrom C\n")


def test_each_request_has_a_process_and_a_folder_of_its_own_and_no_secret(roomy, project):
    source = """
        import json, os, tempfile
        def forward(x):
            places = [os.getcwd(), tempfile.gettempdir(), os.path.expanduser("~")]
            seen = [os.getpid(), places, open("/proc/self/environ").read(), dict(os.environ)]
            print(json.dumps([*seen, os.stat(places[2]).st_mode & 0o777]))
            raise ValueError
    """
    first, second = (judge(roomy, source).failures[0].output for _ in range(2))
    assert TOKEN not in first and "MY_KEY" not in first and "OPWIRE_TOKEN" not in first
    (pid, places, *_, mode), (other_pid, other_places, *_) = map(json.loads, (first, second))
    assert pid != other_pid and not is_running(pid) and mode == 0o700
    assert all(Path(x).is_relative_to(places[2]) for x in places) and places != other_places
    assert not Path(places[2]).exists()


@pytest.mark.parametrize(
    "name", ["../x.py", "/tmp/x.py", "a/../../x", "a\\..\\x", "", "a\0", "x" * 300]
)
@pytest.mark.parametrize("key", ["files", "folder", "search"])
def test_a_name_cannot_leave_the_folder(tight, key, name):
    named = {"files": {name: b""}, "folder": name, "search": [name]}[key]
    function = {"files": {}, "candidate": "k.py:f", key: named}
    assert_refused(post(tight, function=function), 400, "invalid_argument", "a relative path")


def test_input_past_a_limit_is_refused_at_once(tight, project):
    function = {"files": {"k.py": bytes(60_000)}, "candidate": "k.py:f"}
    assert_refused(post(tight, function=function), 413, "too_large", "--max-source-bytes")
    function["files"] = {"k": b"", "k/a.py": b""}
    assert_refused(post(tight, function=function), 400, "invalid_argument", "and as a folder")
    with pytest.raises(ow.TooLarge, match=r"--max-request-bytes.*a function as inputs"):
        judge(tight, misbehaving("pass"), inputs=(np.zeros(1 << 19, np.float32),))


def test_builds_are_kept_within_their_limit(tight, project):
    source = """
        import os, pathlib
        built = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "built")
        state = "warm" if built.exists() else "cold"
        built.parent.mkdir(exist_ok=True)
        built.write_bytes(bytes(600_000))
        def one(x): raise ValueError(state)
        other = one
    """

    def state(name):
        (failure,) = judge(tight, source, candidate=f"kernel.py:{name}").failures
        eventually(lambda: len(list(tight.folder.glob("cache/builds/*/*/built"))) == 1)
        return failure.message.split()[1]

    assert list(map(state, ["one", "one", "other", "one"])) == ["cold", "warm", "cold", "cold"]


def lingering(marker):
    """A kernel that starts a process in a session of its own, tells where all is, and waits."""
    return f"""
        import os, pathlib, subprocess, time
        def forward(x):
            child = subprocess.check_output("setsid sleep 600 >&- & echo $!", shell=True, text=True)
            pathlib.Path("{marker}.new").write_text(f"{{os.getpid()}} {{child}} {{os.getcwd()}}")
            os.rename("{marker}.new", "{marker}")
            time.sleep(600)
    """


def started(marker):
    """Waits for the `lingering` kernel, and gives a test of whether all of it has gone."""
    eventually(marker.exists, 120)
    *pids, folder = marker.read_text().split()
    assert all(is_running(int(pid)) for pid in pids)
    return lambda: not any(is_running(int(pid)) for pid in pids) and not os.path.exists(folder)


def test_others_are_served_meanwhile_and_all_ends_when_the_client_leaves(roomy, project):
    abandoned = metric(roomy, "opwire_validations_total", outcome="abandoned")
    with stream(roomy, lingering(project / "marker")) as response:
        has_gone, received = started(project / "marker"), messages(response.iter_bytes())
        assert any(each["type"] == "progress" for each in received)
        assert any(each["type"] == "heartbeat" for each in received)
        assert metric(roomy, "opwire_runners_busy", kind="pytorch") == 1
        assert judge(roomy, misbehaving("pass")).ok and roomy.place.neg(1) == -1
    eventually(has_gone)
    eventually(lambda: metric(roomy, "opwire_validations_total", outcome="abandoned") > abandoned)


def test_a_full_queue_gets_503(tight, project):
    with stream(tight, lingering(project / "marker")):
        refusal = post(tight, function={"files": {}, "candidate": "k.py:f"})
    assert_refused(refusal, 503, "busy", "--runners", "--max-queue")
    eventually(lambda: tight.log("request")[-1]["status"] == 499)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_all_ends_when_the_server_stops(project, ending):
    with running("--allow-kernels", "--drain-timeout", 0, token=TOKEN) as server:
        marker, gone = project / "marker", []

        def stop():
            gone.append(started(marker))
            server.process.send_signal(ending)

        threading.Thread(target=stop).start()
        server.place = ow.connect(server.url, token=TOKEN, retries=0)
        with pytest.raises(ow.Busy if ending == signal.SIGTERM else ow.Unreachable):
            judge(server, lingering(marker))
        eventually(gone[0])


def test_a_validation_that_runs_out_of_time_reports_what_it_has(project):
    with running("--allow-kernels", "--validation-timeout", 5, token=TOKEN) as server:
        server.place = ow.connect(server.url, token=TOKEN)
        report = judge(server, misbehaving("time.sleep(600)"), dims={"N": [5, 7, 9]})
    assert "--validation-timeout" in report.inconclusive and not report.failures
    assert report.counts["passed"] and report.counts["not run"] == 2
