"""Judges a place, a candidate or a program against the references, and reports on it."""

from .api import assert_valid, validate
from .failure import Failure
from .report import Report, ValidationFailed

__all__ = ["Failure", "Report", "ValidationFailed", "assert_valid", "validate"]
