"""Reports and failure files: what they hold, and that stored samples stay readable."""

import json
import pickle
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import msgpack
import numpy as np
import pytest

import opwire as ow
from opwire.judging import device_subject
from opwire_judge import saved
from opwire_judge.runs import replay
from opwire_judge.subjects import FunctionSubject
from tests.validation.helpers import check, kinds, neg_ignoring_strides, relu_dropping_nan

SAMPLES = Path(__file__).parent / "samples"
HOSTILE = "</pre><script>alert(1)</script>[bold red]x[/nope]]]>&amp;\x1b[2J\x00\udc80"
TAMED = "</pre><script>alert(1)</script>[bold red]x[/nope]]]>&amp;\\x1b[2J\\x00\\udc80"


@pytest.fixture(scope="module")
def report():
    def relu(x):
        if x.dtype == np.int8:
            raise NotImplementedError
        return relu_dropping_nan(x)

    return ow.validate("relu", candidate=relu, dtypes=["float32", "int8", "int32"], seed=1)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys(item, f"{path}.{name}")}
    return {path}


def test_the_table(report):
    assert str(report).splitlines()[3:5] == [
        "op    float32  int8         int32",
        "relu  FAIL     unsupported  pass",
    ]


def test_json_is_strict_and_keeps_every_key_of_the_stored_sample(report, tmp_path):
    report.to_json(tmp_path / "new" / "report.json")
    document = json.loads((tmp_path / "new/report.json").read_text(), parse_constant=pytest.fail)
    sample = json.loads((SAMPLES / "report-v1.json").read_text())
    assert keys(document) >= keys(sample) and document["version"] == sample["version"]
    assert (document["ok"], document["seed"], document["counts"]) == (False, 1, report.counts)
    assert [cell["status"] for cell in document["results"]] == ["failed", "unsupported", "passed"]
    (failure,) = document["failures"]
    assert (failure["input"], failure["got"], failure["expected"]) == ({"x": "nan"}, 0.0, "nan")


def test_junit(report):
    suite = ElementTree.fromstring(report.to_junit()).find("testsuite")
    outcomes = {case.get("name"): [each.tag for each in case] for case in suite.iter("testcase")}
    assert outcomes == {
        "relu float32 forward": ["failure"],
        "relu float32 gradient": ["skipped"],
        "relu int8 forward": ["skipped"],
        "relu int32 forward": [],
    }
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["4", "1", "2"]


def test_junit_has_only_the_attributes_that_the_schema_allows(report):
    # From junit-10.xsd, by which Jenkins's xUnit plugin checks a file.
    totals, problem = {"name", "time", "tests", "failures", "errors"}, {"type", "message"}
    allowed = {
        "testsuites": totals,
        "testsuite": totals | {"skipped"},
        "testcase": {"name", "classname", "time"},
        "property": {"name", "value"},
        **dict.fromkeys(["failure", "error", "skipped"], problem),
        **dict.fromkeys(["properties", "system-out"], frozenset()),
    }
    for each in (report, check("sin", np.sin, "int8")):
        for element in ElementTree.fromstring(each.to_junit()).iter():
            assert set(element.attrib) <= allowed[element.tag], element.tag


def test_junit_shows_a_run_of_nothing_as_an_error():
    assert ElementTree.fromstring(check("sin", np.sin, "int8").to_junit()).get("errors") == "1"


def test_the_page_is_self_contained_and_its_links_lead_somewhere(report):
    page = Page(report.to_html())
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert links <= {f"#{value}" for name, value in page.attributes if name == "id"}
    assert "table" in page.tags and page.tags.count("figure") == 2
    assert report.failures[0].message in page.text


def test_the_plot_shows_where_a_kernel_goes_wrong():
    def saturating(x):
        return np.where(x > 3, np.ones_like(x), np.tanh(x))

    points = check("tanh", saturating).cells[0].forward.profile.points
    wrong = [x for x, ratio in points if ratio > 1]
    assert 3 < min(wrong) < 4 and max(wrong) < 10 and len(points) > 100


def test_users_text_stays_text(tmp_path):
    def kernel(x):
        raise (ValueError if x.size else NotImplementedError)(HOSTILE)

    kernel.__name__ = HOSTILE
    report = check("neg", kernel, "int8")
    assert str(report).count(TAMED) == 4
    message = json.loads(report.to_json())["failures"][0]["message"]
    assert message.startswith(f"ValueError: {TAMED} (at test_formats.py:")
    assert TAMED in ElementTree.fromstring(report.to_junit()).find(".//failure").text
    page = Page(report.to_html(tmp_path / "page.html"))
    assert "script" not in page.tags and page.text.count(TAMED) == 5
    assert TAMED in saved.load(report.save_failures(tmp_path)[0]).subject


def test_a_failure_file_keeps_strides(tmp_path):
    failure = check("neg", neg_ignoring_strides, "bfloat16").failures[0]
    again = saved.load(failure.save(tmp_path / "case"))
    (x,) = again.work.case.inputs
    assert (x.strides, x.tobytes()) == (failure.inputs["x"].strides, failure.inputs["x"].tobytes())
    assert kinds(replay(again, FunctionSubject(neg_ignoring_strides))) == {failure.kind}
    assert replay(again, FunctionSubject(np.negative)).ok


def test_a_failure_file_keeps_the_answers_of_a_users_reference(tmp_path):
    failure = check("sin", np.sin, reference=np.cos, level="quick").failures[0]
    again = saved.load(failure.save(tmp_path / "case"))
    assert not replay(again, FunctionSubject(np.sin)).ok
    assert replay(again, FunctionSubject(np.cos)).ok


def test_saving_overwrites_no_other_failure(tmp_path):
    first, second = (check("neg", kernel, "int8") for kernel in (np.abs, np.sign))
    paths = [each.save_failures(tmp_path)[0].name for each in (first, second, first)]
    stem = "neg-int8-forward-value"
    assert paths == [f"{stem}.opwire", f"{stem}-2.opwire", f"{stem}.opwire"]


@pytest.mark.parametrize(
    ("name", "passes_on_cpu"), [("op", True), ("program", True), ("own-reference", False)]
)
def test_stored_failure_files_still_replay(name, passes_on_cpu):
    report = replay(saved.load(SAMPLES / f"failure-v1-{name}.opwire"), device_subject("cpu"))
    assert report.ok == passes_on_cpu and report.counts["not run"] == 0


def damaged(change):
    document = msgpack.unpackb((SAMPLES / "failure-v1-op.opwire").read_bytes())
    change(document, document["case"]["inputs"][0])
    return msgpack.packb(document)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (lambda: b"", "not an opwire failure file"),
        (lambda: pickle.dumps({"format": "opwire-failure"}), "not an opwire failure file"),
        (lambda: damaged(lambda file, x: None)[:-9], "cut short"),
        (lambda: damaged(lambda file, x: file.update(version=99)), "version 99"),
        (lambda: damaged(lambda file, x: file.pop("seed")), "damaged.*seed"),
        (lambda: damaged(lambda file, x: x.update(dtype="object")), "damaged.*object"),
        (lambda: damaged(lambda file, x: x.update(strides=[10**6, 1])), "damaged"),
        (lambda: damaged(lambda file, x: x.update(strides=[-1, -1])), "damaged"),
        (lambda: damaged(lambda file, x: x.update(data=b"")), "damaged"),
        (lambda: damaged(lambda file, x: x.update(shape=[2**25] * 2, strides=[0, 0])), "damaged"),
    ],
)
def test_a_bad_failure_file_is_refused(content, text, tmp_path):
    (tmp_path / "case").write_bytes(content())
    with pytest.raises(ow.InvalidArgument, match=text):
        saved.load(tmp_path / "case")
