"""Trains a small convolutional network, one `run` call a step, on the server at OPWIRE_URL.

The task is to tell which way the stripes of a noisy image lie. The place gives the loss and its
gradients; the weights stay here, so the server holds no state.
"""

import os
import sys

import numpy as np

import opwire as ow

BATCH, SIDE, CLASSES = 32, 12, 4
STEPS, RATE, MOMENTUM = 60, 0.05, 0.9


def network(images, labels, kernel1, bias1, kernel2, bias2, dense):
    x = ow.max_pool2d(ow.relu(ow.conv2d(images, kernel1, bias1, padding=1)), window=2)
    x = ow.relu(ow.conv2d(x, kernel2, bias2, padding=1))
    logits = ow.mean(x, axis=(2, 3)) @ dense
    right = ow.cast(ow.argmax(logits, axis=1) == labels, "float32")
    return {"loss": ow.cross_entropy(logits, labels), "accuracy": ow.mean(right)}


def stripes(rng):
    """A batch of images, each with stripes at one of four angles."""
    labels = rng.integers(CLASSES, size=BATCH, dtype=np.int64)
    angles = labels.reshape(BATCH, 1, 1, 1) * np.pi / CLASSES
    rows, columns = np.indices((SIDE, SIDE))
    phases = rng.uniform(0, 2 * np.pi, angles.shape)
    images = np.sin(1.5 * (rows * np.cos(angles) + columns * np.sin(angles)) + phases)
    images += rng.normal(0, 0.5, images.shape)
    return {"images": images.astype(np.float32), "labels": labels}


def initial_weights(rng):
    def normal(shape, inputs):
        return rng.normal(0, np.sqrt(2 / inputs), shape).astype(np.float32)

    return {
        "kernel1": normal((8, 1, 3, 3), inputs=9),
        "bias1": np.zeros(8, np.float32),
        "kernel2": normal((16, 8, 3, 3), inputs=72),
        "bias2": np.zeros(16, np.float32),
        "dense": normal((16, CLASSES), inputs=16),
    }


def main(place):
    """Trains on `place`, and gives each step's loss."""
    print(f"device: {place.device}")
    rng = np.random.default_rng(0)
    weights = initial_weights(rng)
    velocities = {name: np.zeros_like(weight) for name, weight in weights.items()}
    feed = stripes(rng) | weights
    program = ow.trace(network, **{name: ow.Spec(x.shape, x.dtype) for name, x in feed.items()})

    losses = []
    for step in range(1, STEPS + 1):
        result = place.run(program, stripes(rng) | weights, grad_outputs={"loss": 1.0})
        for name in weights:
            velocities[name] = MOMENTUM * velocities[name] + result.grads[name]
            weights[name] -= RATE * velocities[name]
        losses.append(float(result.outputs["loss"]))
        if step == 1 or step % 10 == 0:
            accuracy = float(result.outputs["accuracy"])
            print(f"step {step:2}: loss {losses[-1]:.4f}, accuracy {accuracy:.0%}")

    if not np.mean(losses[-5:]) < losses[0] / 4:
        sys.exit("the loss did not fall to a quarter of where it began")
    return losses


if __name__ == "__main__":
    main(ow.connect() if os.environ.get("OPWIRE_URL") else ow.place())
