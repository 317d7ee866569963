"""Judge an emulator by runs that it has not seen."""

from uqcore.analysis.validation.verdict import Assessment, Verdict, assess, judge, spread

__all__ = ["Assessment", "Verdict", "assess", "judge", "spread"]
