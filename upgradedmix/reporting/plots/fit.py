"""The indirect sample, against the distribution that the fit gives x."""

from functools import partial
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.reporting.plots import canvas
from upgradedmix.reporting.plots.samples import bulk, label_totals, padded, thinned
from upgradedmix.routes.samples import Direct

_MOST_BINS = 60
_STRATA = 64
_EVALUATIONS = 32_000
_DRAWS = 400_000


def require_mixture(results: Any, plot: str) -> None:
    if results.estimator in ("direct", "naive"):
        raise ValueError(
            f"{plot} shows the likelihood fit through the kernel, which "
            f"estimator={results.estimator!r} does not make. Fit with estimator='mle'."
        )
    if not results.nobs_indirect:
        raise ValueError(f"{plot} needs indirect observations, and there are none. Use plot_cdf.")


def panels(results: Any) -> list[canvas.Panel]:
    require_mixture(results, "plot_fit")
    kernel, samples, fitted = results.kernel, results.samples, results.distribution
    if not kernel.random_sample:
        raise ValueError(
            "plot_fit has nothing to compare: the distribution of censoring bounds depends on when "
            "units were inspected, which is not modelled. Use plot_cdf."
        )
    x, counts = samples.x, samples.x_freq
    if kernel.x_labels is not None:
        return [partial(_labels, results=results)]
    if kernel.x_shape:
        drawn = kernel.rvs(fitted.rvs(_DRAWS, 0), 1)
        return [
            partial(_histogram, x=x[:, j], counts=counts, name=name, cdf=_empirical(drawn[:, j]))
            for j, name in enumerate(samples.x_names)
        ]
    marks = [each for each in (kernel.exact_rows(x), kernel.empty_rows(x)) if each is not None]
    if marks:
        noisy = ~np.any(marks, axis=0)
        kernel, x, counts = kernel.take(noisy), x[noisy], counts[noisy]
    strata = kernel.strata(counts, _STRATA)
    fit = results._fit.parts[0].likelihood
    atoms = fit.problem.coarse(Direct(fit.points, fitted.weights))
    most = min(_EVALUATIONS // len(strata), 8000)
    z, weights = thinned(fit.problem.decode(atoms.points), atoms.counts, most)

    def cdf(edges: Array) -> Array:
        return np.sum([share * weights @ each.cdf(edges, z[:, None]) for each, share in strata], 0)

    name = samples.x_names[0]
    return [partial(_histogram, x=x, counts=counts, name=name, cdf=cdf, whole=kernel.discrete)]


def _empirical(draws: Array) -> Any:
    ordered = np.sort(draws)
    return lambda edges: np.searchsorted(ordered, edges) / len(ordered)


def _edges(x: Array, counts: Array) -> Array:
    """Return equal bins; for rounded values, bins that each hold as many possible values."""
    low, high = bulk(x, counts)
    if low == high:
        return np.array(padded(low, high))
    bins = int(np.clip(2 * np.cbrt(counts.sum()), 8, _MOST_BINS))
    gaps = np.diff(np.unique(np.append(x[:: len(x) // 20_000 + 1], [low, high])))
    step = gaps.min()
    if step < 1e-4 * (high - low) or not np.allclose(gaps / step, np.rint(gaps / step), atol=0.01):
        return np.linspace(low, high, bins + 1)
    values = round((high - low) / step) + 1
    each = 1 if values <= max(bins, 30) else -(-values // bins)
    return low - step / 2 + each * step * np.arange(-(-values // each) + 1)


def _histogram(ax: Any, x: Array, counts: Array, name: str, cdf: Any, whole: bool = False) -> None:
    edges = _edges(x, counts)
    observed = np.histogram(x, len(edges) - 1, (edges[0], edges[-1]), weights=counts)[0]
    middles, total = (edges[1:] + edges[:-1]) / 2, counts.sum()
    outside = 1 - observed.sum() / total
    label = "Observed" + (f" ({outside:.1%} lie outside)" if outside > 0.002 else "")
    widths = np.diff(edges) * (0.8 if whole else 1)
    ax.bar(middles, observed, widths, color=canvas.PALE, edgecolor="white", lw=0.4, label=label)
    style = "o" if whole else ".-" if len(middles) < 30 else "-"
    ax.plot(middles, total * np.diff(cdf(edges)), style, ms=4, color=canvas.FITTED, label="Fitted")
    if whole and np.all(x[:1000] % 1 == 0):
        ax.locator_params("x", integer=True)
    canvas.finish(ax, name, "Observations")


def _labels(ax: Any, results: Any) -> None:
    kernel, samples, fitted = results.kernel, results.samples, results.distribution
    observed = label_totals(kernel.x_labels, samples.x, samples.x_freq)
    shares = (
        label_totals(kernel.z_labels, fitted.support, fitted.weights) @ kernel.matrix.to_numpy()
    )
    places = np.arange(len(observed))
    ax.bar(places, observed, 0.6, color=canvas.PALE, label="Observed")
    ax.plot(places, observed.sum() * shares, "o", color=canvas.FITTED, label="Fitted")
    canvas.label_ticks(ax.xaxis, kernel.x_labels)
    canvas.finish(ax, samples.x_names[0], "Observations")
