"""This process's cores, and keeping BLAS from competing for them."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import scipy.linalg  # noqa: F401  (loads the BLAS that JAX calls, so that it can be limited)
from threadpoolctl import ThreadpoolController


def cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


_blas_controller = functools.cache(ThreadpoolController)
_blas_lock = threading.Lock()
_blas_users = 0
_blas_limit = ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """On small QRs, BLAS's own threads only fight ours. The last user to leave lifts the limit."""
    global _blas_users
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit.enter_context(_blas_controller().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.close()
