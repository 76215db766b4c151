"""Places with a fault put in on purpose, and kernels that several test files use."""

import numpy as np

import opwire as ow
from opwire.places import Place
from opwire_kernels.executor import LocalExecutor


class Tampered:
    """An executor that lets `tamper(job, run)` give each outcome; `run(job)` is the honest one."""

    def __init__(self, tamper, device=None):
        self._honest = LocalExecutor("cpu")
        self._tamper = tamper
        self.device = device or self._honest.device
        self.batches = []

    def run(self, jobs):
        self.batches.append(len(jobs))
        return [self._tamper(job, lambda job: self._honest.run([job])[0]) for job in jobs]

    def close(self):
        self._honest.close()


def tampered(tamper, device=None):
    return Place(Tampered(tamper, device))


def check(op, candidate, dtype="float32", **options):
    return ow.validate(op, candidate=candidate, dtypes=[dtype], seed=1, **options)


def kinds(report):
    return {failure.kind for failure in report.failures}


def relu_dropping_nan(x):
    return np.where(x > 0, x, np.zeros_like(x))


def neg_ignoring_strides(x):
    return -np.asarray(x).ravel("K").reshape(x.shape)


def sin_vjp(grad_output, x):
    return ((grad_output * np.cos(x.astype(np.float64))).astype(x.dtype),)
