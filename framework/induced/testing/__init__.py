"""For your own tests: conformance checks of plugins."""

from induced.testing.conformance import Result, check, run_checks

__all__ = ["Result", "check", "run_checks"]
