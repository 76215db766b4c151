"""An AdamW step that updates its tensors in place, validated against PyTorch through a server.

The source is a whole file, launcher and all. It runs on the server that OPWIRE_URL and
OPWIRE_TOKEN name, which needs `--allow-kernels`. The device is cuda-sim unless you give one:

    python examples/adamw_kernel.py [cuda]
"""

import sys

import numpy as np
import torch

import opwire as ow

SOUND = r"""
#include <torch/extension.h>

struct Settings {
  float rate, beta1, beta2, epsilon, decay;
  int step;
};

__global__ void adamw(float* p, float* m, float* v, const float* g, long long n, Settings s) {
  long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i >= n) return;
  m[i] = s.beta1 * m[i] + (1 - s.beta1) * g[i];
  v[i] = s.beta2 * v[i] + (1 - s.beta2) * g[i] * g[i];
  float mean = m[i] / (1 - pow((double)s.beta1, s.step));
  float square = v[i] / (1 - pow((double)s.beta2, s.step));
  p[i] -= s.rate * (mean / (sqrtf(square) + s.epsilon) + s.decay * p[i]);
}

void step(torch::Tensor p, torch::Tensor m, torch::Tensor v, torch::Tensor g, Settings s) {
  adamw<<<(p.numel() + 255) / 256, 256>>>(p.data_ptr<float>(), m.data_ptr<float>(),
                                          v.data_ptr<float>(), g.data_ptr<float>(), p.numel(), s);
}
"""

# The twin has epsilon under the root, which shows only where gradients are small, as real ones are.
TWIN = SOUND.replace("sqrtf(square) + s.epsilon", "sqrtf(square + s.epsilon)")

SETTINGS = np.array((1e-3, 0.9, 0.95, 1e-8, 0.1, 10), np.dtype("f4,f4,f4,f4,f4,i4", align=True))
RATE, BETA1, BETA2, EPSILON, DECAY, STEP = SETTINGS.item()


def adamw(p, m, v, g):
    m.mul_(BETA1).add_(g, alpha=1 - BETA1)
    v.mul_(BETA2).add_(g * g, alpha=1 - BETA2)
    mean, square = m / (1 - BETA1**STEP), v / (1 - BETA2**STEP)
    p.sub_(RATE * (mean / (square.sqrt() + EPSILON) + DECAY * p))


def make(dtype, n):
    return torch.randn(n), 1e-4 * torch.randn(n), 1e-8 * torch.rand(n), 1e-4 * torch.randn(n)


def candidate(place, source):
    def step(p, m, v, g):
        args = [ow.InOut(p), ow.InOut(m), ow.InOut(v), g, np.int64(p.numel()), SETTINGS]
        updated = place.launch(source, "adamw", (p.numel() + 255) // 256, 256, args)
        for tensor, values in zip((p, m, v), updated, strict=True):
            tensor.copy_(torch.from_numpy(values))

    return step


def main(device="cuda-sim"):
    verdicts = {}
    with ow.connect(device=device) as place:
        print(f"Running on {place.device}")
        for name, source in (("sound", SOUND), ("twin", TWIN)):
            report = ow.validate(
                adamw,
                candidate=candidate(place, source),
                inputs=make,
                dtypes=["float32"],
                dims={"n": [1000]},
                grad=False,
                seed=0,
            )
            verdicts[name] = report.ok
            print(f"\n{name}:\n{report}")
    return 0 if verdicts == {"sound": True, "twin": False} else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
