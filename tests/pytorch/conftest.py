"""Without PyTorch, this whole folder shows as skipped."""

import pytest

from tests.support import require

require("torch")


@pytest.fixture(autouse=True)
def one_thread_and_one_seed():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
