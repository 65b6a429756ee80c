"""Pictures of results. matplotlib is imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from upgradedmix.reporting.plots import canvas, cdf, fit, gradient, kernel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plotting:
    """Each method returns the figure. Where it draws several panels, ``ax`` is one per panel."""

    def plot_cdf(self: Any, ax: Any = None, *, alpha: float = 0.05) -> Figure:
        """Draw the distribution function and its ``1 - alpha`` band, against that of z alone.

        Categories get their probabilities and intervals. A vector z gets one panel per
        coordinate, with pointwise intervals. Groups share a panel.
        """
        return canvas.draw(cdf.panels(self, alpha), ax)

    def plot_fit(self: Any, ax: Any = None) -> Figure:
        """Draw the indirect sample against the distribution that the fit gives x."""
        return canvas.draw(canvas.by_group(self, fit.panels), ax)

    def plot_gradient(self: Any, ax: Any = None) -> Figure:
        """Draw the certificate: D(z) / N, at most 1 at the maximum, and 1 at its free atoms."""
        return canvas.draw(canvas.by_group(self, gradient.panels), ax)

    def plot_kernel(self: Any, ax: Any = None) -> Figure:
        """Draw the pairs against what the kernel says of x given z."""
        return canvas.draw(canvas.by_group(self, kernel.panels), ax)
