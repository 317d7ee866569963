"""How a run has ended, or that it has not. This module is quick to import."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    WITHDRAWN = "withdrawn"
    """It failed in an outage, and its point counts as not yet run."""
    PENDING = "pending"
