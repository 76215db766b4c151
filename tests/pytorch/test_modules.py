"""Modules, as objects and as files in KernelBench's format."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opwire as ow
from tests.pytorch.helpers import faults, judge, passes

EXAMPLE = Path(__file__).parents[2] / "examples" / "kernelbench"
PROBLEM = EXAMPLE / "problem.py"


class Norm(nn.Module):
    def __init__(self, uses_bias=True):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.rand(12)), nn.Parameter(torch.rand(12))
        self.uses_bias = uses_bias

    def forward(self, x):
        return F.layer_norm(x, (12,)) * self.weight + self.bias * self.uses_bias


def test_a_module_gets_the_specifications_parameters_by_name():
    candidate, inputs = Norm(), (torch.randn(5, 12),)
    before = copy.deepcopy(candidate.state_dict())
    passes(nn.LayerNorm(12), candidate, inputs, dtypes=["float32", "bfloat16"], level="quick")
    assert all(torch.equal(x, before[name]) for name, x in candidate.state_dict().items())
    assert candidate.weight.grad is None
    assert faults(nn.LayerNorm(12), Norm(uses_bias=False), inputs, level="quick")


def test_a_parameters_gradient_is_judged():
    class FrozenWeight(Norm):
        def forward(self, x):
            return F.layer_norm(x, (12,), self.weight.detach(), self.bias)

    report = judge(nn.LayerNorm(12), FrozenWeight(), (torch.randn(5, 12),), level="quick")
    assert {failure.gradient_of for failure in report.failures} == {"self.weight"}


def test_running_statistics_are_results_and_the_callers_stay_as_they_were():
    specification, inputs = nn.BatchNorm1d(6), (torch.randn(10, 6),)
    passes(specification, nn.BatchNorm1d(6), inputs, level="quick")
    report = judge(specification, nn.BatchNorm1d(6, momentum=0.9), inputs, level="quick")
    assert "running_mean as written" in report.failures[0].message
    assert not specification.running_mean.any()


def test_a_module_runs_in_the_mode_that_it_is_in():
    module, inputs = nn.Sequential(nn.Tanh(), nn.Dropout()), (torch.randn(9),)
    with pytest.raises(ow.InvalidArgument, match=r"(bernoulli|dropout).* draws random numbers"):
        judge(module, module, inputs)
    passes(module.eval(), torch.tanh, inputs, level="quick")


def solution(folder, body, layer="linear"):
    text = f"""
import torch
class ModelNew(torch.nn.Module):
    def __init__(self, features, classes, temperature):
        super().__init__()
        self.{layer}, self.temperature = torch.nn.Linear(features, classes), temperature
    def forward(self, x):
        logits = self.{layer}(x) / self.temperature
        return {body}
"""
    # As an editor on Windows may save it.
    (path := folder / "solution.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


def test_dims_set_a_problems_sizes(tmp_path):
    candidate = solution(tmp_path, "logits.softmax(-1) * (torch.arange(logits.shape[1]) < 64)")
    report = judge(str(PROBLEM), candidate, dims={"classes": [64, 65]}, level="quick")
    assert {failure.inputs["self.linear.bias"].shape for failure in report.failures} == {(65,)}
    with pytest.raises(ow.InvalidArgument, match=r"dims has 'clases'.* batch, classes, features"):
        judge(PROBLEM, candidate, dims={"clases": [3]})


def test_both_models_are_built_after_the_same_seed(tmp_path):
    candidate = solution(tmp_path, "logits.softmax(-1)", layer="renamed")
    report = passes(PROBLEM, candidate, level="quick")
    assert "nothing named linear.weight" in str(report)


def test_a_file_that_lacks_its_model_is_named():
    with pytest.raises(ow.InvalidArgument, match=r"problem\.py to define ModelNew"):
        judge(PROBLEM, PROBLEM)


@pytest.mark.triton
def test_the_example_solution_passes():
    report = passes(PROBLEM, EXAMPLE / "solution.py", dims={"classes": [10, 100]}, level="quick")
    assert report.subject.endswith("in Triton's interpreter")


def test_a_tensor_kept_as_a_plain_attribute_starts_afresh_in_each_call():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden = torch.ones(4)

        def forward(self, x):
            self.hidden = torch.tanh(x + self.hidden)
            return self.hidden

    module = Recurrent()
    passes(module, Recurrent(), (torch.randn(4),), level="quick")
    assert torch.equal(module.hidden, torch.ones(4))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_module_is_refused():
    layer = nn.Linear(5, 4)
    with pytest.raises(ow.InvalidArgument, match="TorchScript"):
        judge(layer, torch.jit.script(layer), (torch.randn(3, 5),))
