"""The exponential-cone program over grid weights, in cvxpy."""

import warnings

import numpy as np
from scipy import sparse

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.routes.program import Program

DEFAULT_SOLVER = "CLARABEL"
_NEGLIGIBLE = 1e-12


@record
class ConeSolution:
    weights: Array | None
    """None if the solver gave no usable point."""
    solver: str
    status: str


def check_solver(solver: str | None) -> str:
    import cvxpy as cp
    from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

    if solver is None:
        return DEFAULT_SOLVER
    able = [
        name
        for name, interface in SOLVER_MAP_CONIC.items()
        if cp.ExpCone in interface.SUPPORTED_CONSTRAINTS and interface.is_installed()
    ]
    if not isinstance(solver, str) or solver.upper() not in able:
        raise ValueError(
            f"solver={solver!r} is not an installed cvxpy solver that handles exponential cones. "
            f"Choose from {able}, or leave it out."
        )
    return solver.upper()


def solve_cone(program: Program, start: Array, solver: str) -> ConeSolution:
    """Maximise the likelihood over the program's weights, as multiples of ``start``.

    The scaling, and a penalty on total mass in place of the simplex, keep cone solvers from
    stalling; neither moves the optimum.
    """
    import cvxpy as cp

    total = program.row_counts.sum() + program.counts.sum()
    posterior = program.operator.dot(np.diag(start)).T
    posterior /= posterior.sum(axis=1, keepdims=True)
    posterior[posterior < _NEGLIGIBLE] = 0
    direct = program.counts > 0
    terms = sparse.csr_array(np.concatenate([posterior, np.eye(len(start))[direct]]))
    shares = np.concatenate([program.row_counts, program.counts[direct]]) / total
    factors = cp.Variable(len(start))
    # As a minimum with an explicit constraint it takes cvxpy two reductions fewer.
    loss = start @ factors + -shares @ cp.log(terms @ factors)
    problem = cp.Problem(cp.Minimize(loss), [cp.NonNeg(factors)])
    try:
        # An inaccurate point still serves: the Newton steps finish it and the gap judges it.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            problem.solve(solver=solver)
    except cp.SolverError:
        return ConeSolution(None, solver, "solver_error")
    found = np.asarray(factors.value, dtype=float)
    if not np.all(np.isfinite(found)):
        return ConeSolution(None, solver, problem.status)
    return ConeSolution(start * found.clip(min=0), solver, problem.status)
