"""The progress bar of long jobs."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 3


class Progress(tqdm):
    """Shows on standard error once a job has run for a few seconds, and clears when it ends."""

    # Otherwise every fit would leave a monitoring thread in the caller's process.
    monitor_interval = 0

    def __init__(
        self, title: str, unit: str, items: Iterable[Any] | None = None, total: int | None = None
    ) -> None:
        super().__init__(
            items, title, total, unit=f" {unit}", delay=_QUIET_SECONDS, mininterval=1, leave=False
        )
