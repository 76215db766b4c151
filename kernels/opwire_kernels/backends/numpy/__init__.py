"""The CPU back end: NumPy, with fused groups evaluated tile by tile on threads."""
