"""For your own tests: a model's verdict as an assertion, and conformance checks of plugins."""

from induced.testing.conformance import Result, check, run_checks
from induced.testing.health import assert_healthy

__all__ = ["Result", "assert_healthy", "check", "run_checks"]
