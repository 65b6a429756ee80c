"""Saved results: a pickle of built-in types, which `restore` turns back into results.

Every saved file names `restore` by this module, so it must stay importable from here.
"""

import copyreg
from types import SimpleNamespace
from typing import Any

from upgradedmix._contrasts import ArrayResults
from upgradedmix.storage import inputs, state
from upgradedmix.storage.plain import State
from upgradedmix.storage.stored import StoredFit, stored_estimates

VERSION = 1


class Storing:
    """statsmodels' ``save`` and ``load`` are pickling, which goes through `restore`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (_stamped(state.of_results(self, with_data=True)),)

    def remove_data(self) -> None:
        """Drop the samples from these results, in place. Other results keep theirs.

        The parameters, their covariance and tests, the summary, the intervals computed so far,
        and ``predict`` for new rows remain. So does `distribution`, whose atoms include every
        distinct direct value.
        """
        self.__dict__ = vars(restore(_stamped(state.of_results(self, with_data=False))))


def _stamped(content: State) -> State:
    from upgradedmix import __version__

    return {"version": VERSION, "release": __version__, **content}


def restore(saved: State) -> Any:
    """Return the results that ``saved`` describes, without fitting."""
    from upgradedmix.results import UpgradedMixtureResults

    if saved.get("version") != VERSION:
        raise ValueError(
            f"These results were saved in format {saved.get('version')!r} by upgradedmix "
            f"{saved.get('release')}, and this release reads format {VERSION}. Upgrade "
            "upgradedmix to load them."
        )
    model = inputs.rebuilt(saved["model"])
    fit: Any = SimpleNamespace(fit_options={"cov_type": saved.get("cov_type")})
    if "fit" in saved:
        fit = StoredFit(saved["fit"], model, saved["model"])
    results = UpgradedMixtureResults(model, stored_estimates(saved["estimates"], fit), fit)
    results._intervals.update(state.intervals_in(saved["estimates"], results.params.index))
    return results if "fit" in saved else results._results


def _reduce_unwrapped(results: ArrayResults) -> tuple[Any, ...]:
    """statsmodels also pickles the array-valued results inside the wrapper."""
    return restore, (_stamped(state.of_arrays(results)),)


copyreg.pickle(ArrayResults, _reduce_unwrapped)
