"""Holds today's code to each release that `record.py` has written a folder for."""

import json
from pathlib import Path

import msgpack
import pytest

from tests.release import calls, surface, wire

HERE = Path(__file__).parent


def recorded(name, marks=None):
    """Each entry of each release's file `name`, as the parameters `key` and `old`."""
    parameters = []
    for path in sorted(HERE.glob(f"*/{name}")):
        load = json.loads if path.suffix == ".json" else msgpack.unpackb
        for key, old in load(path.read_bytes()).items():
            label, mark = f"{path.parent.name}-{key}", (marks or {}).get(key, ())
            parameters.append(pytest.param(key, old, id=label, marks=mark))
    assert parameters, f"no release has a record {name}"
    return pytest.mark.parametrize(("key", "old"), parameters)


def assert_none(problems):
    text = "\n".join(problems)
    assert not text, f"this breaks a release:\n{text}"


@pytest.fixture(scope="module")
def url():
    with wire.server() as server:
        yield server.url


@recorded("surface.json")
def test_what_users_name_is_kept(key, old):
    today = surface.imported if key == "imports" else dict(surface.PARTS[key]()).get
    assert_none(f"{name}: {why}" for name in old for why in surface.breaks(old[name], today(name)))


@recorded("calls.msgpack", {"kernel": pytest.mark.sim})
def test_the_old_client_gets_the_same_from_todays_server(key, old, url):
    for request, reply in old["exchanges"]:
        today = wire.promised(request, wire.send(url, request))
        assert_none(wire.differences(wire.promised(request, reply), today))


@recorded("requests.msgpack")
def test_other_clients_get_the_same_from_todays_server(key, old, url):
    request, reply = old
    assert_none(wire.differences(reply, wire.promised(request, wire.send(url, request))))


@recorded("calls.msgpack")
@pytest.mark.parametrize("make", [calls.make, calls.make_async], ids=["sync", "async"])
def test_todays_client_works_with_the_old_server(key, old, make):
    replies = (reply for _, reply in old["exchanges"])
    with wire.mock_server(lambda _: next(replies, wire.UNEXPECTED)) as (url, exchanges):
        outcome = make(key, url)
    sent, expected = ([wire.decode(r) for r, _ in each] for each in (exchanges, old["exchanges"]))
    assert_none(wire.differences(expected, sent, "requests"))
    # The old server refuses a key that it does not know, so a request may not grow.
    assert sent == expected
    assert outcome == old["outcome"]


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/*.opwire")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_failure_file_fails_until_its_kernel_is_mended(path):
    for state, expected in (("wrong", 1), ("mended", 0)):
        candidate = f"{calls.__name__}:{state}_{path.stem}"
        status, output = surface.command("replay", path, "--candidate", candidate)
        assert status == expected, output


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ("(x, y, axis=0, *, keep=False, more=1)", ""),
        ("(x, y=None, axis=0, more=1, keep=False, **rest)", ""),
        ("(x, y, *, keep=False)", "`axis` is removed"),
        ("(x, y, axis=0, *, keeps=False, **rest)", "`keep` is removed"),
        ("(y, x, axis=0, *, keep=False)", "`x` is removed, renamed or moved"),
        ("(x, y, *, axis=0, keep=False)", "`axis` is removed, renamed or moved"),
        ("(x, /, y, axis=0, *, keep=False)", "`x` is removed, renamed or moved"),
        ("(x, y, axis=1, *, keep=False)", "`axis` has another default"),
        ("(x, y, axis=0, *, keep=False, more)", "`more` is required"),
    ],
)
def test_a_signature_may_only_grow(new, reason):
    reasons = "".join(surface.breaks("(x, y, axis=0, *, keep=False)", new))
    assert reason in reasons if reason else not reasons
