"""Keeps BLAS to one thread for small matrices."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

_WORTH_THREADS = 2e7


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def threads_for(entries: float) -> AbstractContextManager[object]:
    """Limit threads unless a dense matrix has many ``entries``.

    NumPy and SciPy each bring a thread pool, and on small work the two wait on each other.
    """
    return _controller().limit(limits=1 if entries < _WORTH_THREADS else None, user_api="blas")
