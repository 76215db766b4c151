"""The processes that judge, beside the device.

A launcher imports all that they need, once, and forks a keeper for each runner. The keeper forks
the runner, holds it to its limits, and clears up after it, even if the server has been killed.
"""
