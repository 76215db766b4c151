"""Runs Triton kernels on the CPU, in Triton's interpreter, mended where it differs from a GPU.

All use of Triton is in this package. It rests on Triton's internals, so it checks known answers
before the first launch.
"""
