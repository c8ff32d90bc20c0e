from .conformance import Result as Result
from .conformance import check as check
from .conformance import run_checks as run_checks
from .health import assert_healthy as assert_healthy
