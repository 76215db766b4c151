"""Judges a kernel against a PyTorch function. This is the only package that imports PyTorch.

The function is recorded, with its backward pass, as a graph of ATen ops. A replay in float64 gives
the exact answers. More replays, with noise at each rounding that a sound kernel may make, show how
far each element may lie from them.
"""
