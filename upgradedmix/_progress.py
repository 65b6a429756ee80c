"""The progress bar of long jobs."""

from collections.abc import Iterable
from functools import cache
from typing import Any

_QUIET_SECONDS = 3


@cache
def _bar() -> type:
    from tqdm import tqdm

    class Bar(tqdm):
        # Otherwise every fit would leave a monitoring thread in the caller's process.
        monitor_interval = 0

    return Bar


def progress_bar(
    title: str, unit: str, items: Iterable[Any] | None = None, total: int | None = None
) -> Any:
    """Show on standard error once a job has run for a few seconds, and clear when it ends."""
    return _bar()(
        items, title, total, unit=f" {unit}", delay=_QUIET_SECONDS, mininterval=1, leave=False
    )
