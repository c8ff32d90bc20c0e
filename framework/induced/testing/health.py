"""The verdict as an assertion."""

from typing import Any

from induced.verdict.diagnose import diagnose
from induced.verdict.diagnosis import Diagnosis


def assert_healthy(model: Any, x: Any = None, y: Any = None, **options: Any) -> Diagnosis:
    """Raise an AssertionError with the verdict, unless it is ok. `options` go to `diagnose`."""
    __tracebackhide__ = True  # pytest then points at the caller
    diagnosis = diagnose(model, x, y=y, **options)
    if not diagnosis.ok:
        raise AssertionError(repr(diagnosis))
    return diagnosis
