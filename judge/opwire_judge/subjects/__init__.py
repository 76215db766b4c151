"""What is judged: a device or a user's function. Each runs every pass of a case twice."""

from .base import Observation, Observations, Subject
from .device import DeviceSubject
from .function import Function, FunctionSubject

__all__ = ["DeviceSubject", "Function", "FunctionSubject", "Observation", "Observations", "Subject"]
