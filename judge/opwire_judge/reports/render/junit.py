"""The report as JUnit XML: one test case per op, dtype and stage."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ..records import Findings, Status

_TIMING_FIELDS = ("seconds", "spread", "reference_seconds", "speedup", "bytes_per_second")


def render(report: Findings) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=f"opwire: {report.subject}")
    properties = SubElement(suite, "properties")
    for name in ("subject", "seed", "level", "slack"):
        SubElement(properties, "property", name=name, value=str(getattr(report, name)))
    SubElement(properties, "property", name="allow", value=" ".join(report.allow))
    for timing in report.timings:
        for name in _TIMING_FIELDS:
            label = f"{timing.label}: {timing.stage} {name}"
            SubElement(properties, "property", name=label, value=str(getattr(timing, name)))
    for cell in report.cells:
        for stage, tally in cell.stages.items():
            name = f"{cell.op} {cell.dtype} {stage}"
            test = SubElement(suite, "testcase", classname=f"opwire.{cell.op}", name=name)
            if tally.status is Status.FAILED:
                _add_failure(test, report, (cell.op, cell.dtype, stage))
            elif tally.status is not Status.PASSED:
                SubElement(test, "skipped", message=tally.status.value)
    if not report.ok and not report.failures:
        # A CI server would take a run of nothing but skips for a success.
        test = SubElement(suite, "testcase", classname="opwire", name="some case ran")
        SubElement(test, "error", message=report.inconclusive or "no case ran")
    SubElement(suite, "system-out").text = "\n".join(report.notes)
    for total, tag in _TOTALS.items():
        for element in (root, suite):
            element.set(total, str(len(suite.findall(f".//{tag}"))))
    # The schema allows this total only on a suite.
    del root.attrib["skipped"]
    suite.set("time", f"{report.seconds:.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _add_failure(test: Element, report: Findings, key: tuple[str, str, str]) -> None:
    failures = [each for each in report.failures if (each.op, each.dtype, each.stage) == key]
    element = SubElement(test, "failure", type=failures[0].kind, message=failures[0].message)
    element.text = "\n\n".join(map(str, failures))
