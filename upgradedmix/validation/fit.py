"""Fits one study by the estimator that was asked for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from upgradedmix._records import record
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.expected import require_random_sample
from upgradedmix.inference.fitted import FunctionalEstimates
from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.linear import Functional
from upgradedmix.inference.settings import Settings
from upgradedmix.inference.specification import specification_test
from upgradedmix.kernels import Kernel
from upgradedmix.validation.allowances import AveragedEstimates
from upgradedmix.validation.assisted import Assisted
from upgradedmix.validation.averaging import Averaging
from upgradedmix.validation.categories import JointTable, require_validated
from upgradedmix.validation.checks import KERNEL, SUBSAMPLE, kernel_test, subsample_test
from upgradedmix.validation.comparison import DirectOnly, Naive, direct_problem, naive_problem
from upgradedmix.validation.controls import controls_for
from upgradedmix.validation.design import Design
from upgradedmix.validation.joint import JointCategories, JointLikelihood, JointNoise
from upgradedmix.validation.noise import NoiseFamily

type KernelTable = dict[str, tuple[float, float]]


@record
class StudyFit:
    """``estimator`` gives the parameters. ``likelihood`` is the certified fit behind it."""

    design: Design
    estimator: Estimator
    likelihood: MaximumLikelihood
    kernel_table: Callable[[], KernelTable] = dict
    """Gives the kernel's estimated arguments, with their standard errors."""

    @property
    def kernel(self) -> Kernel:
        return self.likelihood.problem.stated_kernel

    @property
    def llf(self) -> float:
        joint = isinstance(self.estimator, JointLikelihood)
        return self.likelihood.llf + (self.estimator.pairs_llf if joint else 0.0)  # type: ignore[attr-defined]

    @property
    def sizes(self) -> tuple[int, int]:
        """The direct and the indirect observations that the estimator uses."""
        if self.estimator.name == "naive":
            return 0, self.estimator.n_direct
        return self.estimator.n_direct, self.estimator.n_indirect

    @cached_property
    def checks(self) -> dict[str, ChiSquareTest]:
        design, name = self.design, self.estimator.name
        tests = {} if name == "naive" else {SUBSAMPLE: subsample_test}
        # An estimated matrix fits the pairs by construction.
        if name == "mle" and (design.kernel.is_known or not design.kernel.categorical):
            tests[KERNEL] = kernel_test
        found = {}
        for title, run in tests.items():
            # Some kernels cannot be binned or drawn from.
            with suppress(ValueError):
                found[title] = run(design, self.kernel)
        return {title: test for title, test in found.items() if test is not None}

    @cached_property
    def specification(self) -> ChiSquareTest:
        if self.estimator.name != "mle":
            raise ValueError(
                f"spec_test tests the kernel, on which estimator={self.estimator.name!r} does not "
                "rely. See pair_checks for what it does rely on."
            )
        if not self.design.kernel.is_known:
            raise ValueError(
                "spec_test needs a known kernel. For an estimated one see pair_checks."
            )
        return specification_test(self.likelihood.problem, self.likelihood.points)


def estimates_of(
    estimator: Estimator, names: Sequence[str], functionals: Sequence[Functional]
) -> FunctionalEstimates:
    kind = AveragedEstimates if isinstance(estimator, Averaging) else FunctionalEstimates
    return kind(estimator, names, functionals)


def chosen_estimator(name: str, kernel: Kernel, weighted: bool, cov_type: str) -> str:
    """Resolve "auto", and refuse what the estimator cannot do."""
    if name == "auto":
        name = "mle" if kernel.is_known and not weighted else "assisted"
    if name != "mle":
        require_random_sample(kernel, f"estimator={name!r}")
    if name == "mle" and weighted:
        raise ValueError(
            "estimator='mle' cannot weight rows by selection_prob. Use estimator='assisted'."
        )
    if cov_type == "expected" and (name == "assisted" or (name == "mle" and not kernel.is_known)):
        raise ValueError(
            "cov_type='expected' is the information under a known kernel and estimator='mle'. "
            "Here use the default, 'observed'."
        )
    return name


def fit_study(design: Design, name: str, settings: Settings) -> StudyFit:
    given = design.kernel
    if given.categorical and not given.is_known:
        require_validated(design)
    if name == "mle" and not given.is_known:
        joint = (JointCategories if given.categorical else JointNoise)(design, settings)
        return StudyFit(design, joint, joint.likelihood, joint.table)
    kernel, table = _kernel_from_pairs(design)
    estimator: Estimator
    if name == "mle":
        estimator = likelihood = settings.solve(design.problem(kernel))
    elif name == "naive":
        estimator = likelihood = settings.solve(naive_problem(design, kernel), Naive)
    elif name == "direct":
        estimator = likelihood = settings.solve(direct_problem(design, kernel), DirectOnly)
        if design.selection is not None:
            estimator = Assisted(design, None, likelihood.distribution, likelihood.possible())
    else:
        design.require_pairs("estimator='assisted'")
        design.require_unchosen_rows()
        tallied = design.tallied()
        likelihood = settings.solve((design if kernel.per_row else tallied).problem(kernel))
        controls = controls_for(tallied, likelihood)
        estimator = Assisted(tallied, controls, likelihood.distribution, likelihood.possible())
    return StudyFit(design, estimator, likelihood, table)


def _kernel_from_pairs(design: Design) -> tuple[Kernel, Callable[[], KernelTable]]:
    if design.kernel.is_known:
        return design.kernel, dict
    if design.kernel.categorical:
        table = JointTable(design)
        return table.kernel, table.table
    family = NoiseFamily(design)
    return family.kernel(family.estimate), family.robust_table
