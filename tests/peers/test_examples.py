"""The example that compares with PyTorch, run where PyTorch is installed."""

import pytest

import opwire as ow
from examples import transformer_block
from tests.support import DEVICES


@pytest.mark.parametrize("device", DEVICES)
def test_transformer_block_matches_pytorch(device, capsys):
    transformer_block.main(ow.place(device))
    compared = capsys.readouterr().out.count("of PyTorch's")
    assert compared == len(["out", "x", *transformer_block.WEIGHTS])
