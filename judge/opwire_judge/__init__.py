"""Judges a device, a function or a program against independent references, and reports on it."""
