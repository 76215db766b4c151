"""CUDA source and launch shapes for the steps of a plan. Pure Python: no device, no compiler."""
