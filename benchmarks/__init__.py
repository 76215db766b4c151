"""Benchmarks: each prints a Markdown table of ratios, with every answer checked."""
