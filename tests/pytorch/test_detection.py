"""The kernels of the benchmark's set `tuned` get the verdicts that their labels call for."""

import pytest

from benchmarks.specifications import scoring
from tests.support import FULL

ENTRIES = {entry.name: entry for entry in scoring.entries() if entry.set_name == "tuned"}
SAMPLE = "per_row_float8_quantiser/"
MISSED = "swiglu/narrow_sigmoid/float16"
KNOWN_MISS = pytest.mark.xfail(reason="its errors are just under the second test's limit")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[KNOWN_MISS] * (name == MISSED))
        for name in ENTRIES
        if FULL or (name.startswith(SAMPLE) and name.endswith("/float32"))
    ],
)
def test_verdict_matches_label(name):
    assert scoring.opwire_is_right(ENTRIES[name], seeds=[0])


def test_the_table_counts_opwire_and_both_usual_checks(capsys):
    sound = next(x for name, x in ENTRIES.items() if name.startswith(SAMPLE) and x.is_sound)
    assert scoring.run((sound.name,), seeds=[0])
    rows = capsys.readouterr().out.splitlines()[2:]
    assert len(rows) == 3 and rows[0] == "| tuned | opwire | 0 of 0 | 0 of 1 |"
