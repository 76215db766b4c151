"""Prints the counts that docs/peers.md gives."""

from collections import Counter, defaultdict

from tests.peers.tally import PROPERTY


def pytest_terminal_summary(terminalreporter):
    suites = defaultdict(Counter)
    for status in ("passed", "failed"):
        for report in terminalreporter.getreports(status):
            for name, value in report.user_properties:
                if name == PROPERTY:
                    suites[value[0]].update(value[1])
    for suite, outcomes in sorted(suites.items()):
        terminalreporter.section(f"{suite}: {outcomes.total()}", sep="-")
        for outcome, count in sorted(outcomes.items()):
            terminalreporter.line(f"{count:7} {outcome}")
