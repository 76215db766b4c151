"""Every op is in the tables of tests/peers, which this suite cannot import without PyTorch."""

import ast
from pathlib import Path

import pytest

import opwire as ow

PEERS = Path(__file__).parents[1] / "peers"


def words_in_tables(path):
    """The words of every string in the file's code. Docstrings and error messages are left out."""
    pending, words = [ast.parse(path.read_text())], set()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.update(node.value.split())
        if not isinstance(node, ast.Expr | ast.Raise):
            pending += ast.iter_child_nodes(node)
    return words


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("torch_ops.py", "add to TORCH_OPS a function that computes it with PyTorch"),
        ("opinfo_calls.py", "map an OpInfo to it in CALLS, or add it to WITHOUT_SAMPLES"),
    ],
)
def test_every_op_is_named_in_the_peer_tables(file, edit):
    missing = sorted(set(ow.list_ops()) - words_in_tables(PEERS / file))
    assert not missing, f"tests/peers/{file} lacks {', '.join(missing)}: {edit}"
