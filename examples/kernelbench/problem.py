"""A problem in KernelBench's format: a linear layer, and a softmax at a temperature.

opwire validate --spec problem.py --candidate solution.py --dim classes=10,100
"""

import torch
from torch import nn

batch, features, classes = 8, 32, 64
temperature = 0.7


class Model(nn.Module):
    def __init__(self, features, classes, temperature):
        super().__init__()
        self.linear, self.temperature = nn.Linear(features, classes), temperature

    def forward(self, x):
        return torch.softmax(self.linear(x) / self.temperature, dim=-1)


def get_inputs():
    return [torch.rand(batch, features)]


def get_init_inputs():
    return [features, classes, temperature]
