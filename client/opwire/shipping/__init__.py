"""Turns a validation against PyTorch into a task for a server: source files and plain data.

Nothing is pickled, and nothing that is named as text is imported here.
"""
