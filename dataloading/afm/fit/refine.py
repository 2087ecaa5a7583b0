"""Least squares over all parameters of a `ScanModel`, from a start that is near enough."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult, minimize

from unraster.dataloading.afm.fit.model import ScanModel, Simulation
from unraster.dataloading.afm.fit.parameters import Values

# By this share the misfit of one slice must fall, for a parameter to go three quarters of the way to its limit.
_PRIOR_WEIGHT = 0.015
_LEAST_MISFIT = 0.002  # what the pixels' own size leaves of a perfect fit
_CONVERGED = 0.003  # the share by which a step must lower the misfit for another to be tried


class Refined(NamedTuple):
    """The end of one descent."""

    cost: float  # the logarithm of the misfit, plus the penalty for unusual values
    model: ScanModel
    values: Values


def refine(model: ScanModel, start: Values, steps: int) -> Refined:
    """Take up to `steps` Gauss-Newton steps in a trust region."""
    objective = _Objective(model)
    costs = [math.inf]

    def stop_if_converged(intermediate_result: OptimizeResult) -> None:
        # SciPy's own limit on the steps would act only after one more Jacobian.
        if len(costs) == steps or 0 < costs[-1] - intermediate_result.fun < _CONVERGED:
            raise StopIteration
        costs.append(intermediate_result.fun)

    result = minimize(
        objective.cost,
        model.space.to_vector(start),
        method="dogleg",
        jac=lambda vector: objective.normal_equations(vector)[0],
        hess=lambda vector: objective.normal_equations(vector)[1],
        callback=stop_if_converged,
        options={"initial_trust_radius": 1.0, "max_trust_radius": 3.0},
    )
    return Refined(float(result.fun), model, model.space.to_values(result.x))


class _Objective:
    """The misfit is 1 less the slices' mean correlation. With its logarithm, the prior counts less in a better fit."""

    def __init__(self, model: ScanModel) -> None:
        self._model = model
        self._prior = _PRIOR_WEIGHT / math.sqrt(len(model.target.heights)) * model.space.is_bounded
        self._simulations: dict[bytes, Simulation] = {}  # each holds only the last, as SciPy asks about it in parts
        self._equations: dict[bytes, tuple[NDArray[np.float64], NDArray[np.float64]]] = {}

    def cost(self, vector: NDArray[np.float64]) -> float:
        correlation = self._model.target.correlate(self._simulate(vector).images)
        return math.log(1 - correlation + _LEAST_MISFIT) + float(self._prior @ vector**2)

    def normal_equations(self, vector: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the cost's gradient, and the Gauss-Newton estimate of its Hessian."""
        key = vector.tobytes()
        if key not in self._equations:
            gradient, hessian = self._sum_over_slices(self._simulate(vector))
            slopes = self._model.space.slopes(vector)
            hessian = hessian * np.outer(slopes, slopes) + np.diag(2 * self._prior + 1e-3)
            is_varied = gradient != 0
            self._equations = {key: (gradient * slopes + 2 * self._prior * vector * is_varied, hessian)}
        return self._equations[key]

    def _sum_over_slices(self, simulation: Simulation) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        model, target = self._model, self._model.target
        count, slices = len(model.space.names), len(target.heights)
        shared = [model.space.names.index(name) for name in model.shared_names]
        derivatives = target.remove_background(model.derivatives(simulation))
        gradient, hessian, correlation = np.zeros(count), np.zeros((count, count)), 0.0
        for number, image in enumerate(target.remove_background(simulation.images)):
            length = max(float(np.linalg.norm(image)), 1e-12)
            simulated, measured = image.ravel() / length, target.contrast[number].ravel()
            jacobian = derivatives[:, number].reshape(len(derivatives), -1) / length
            jacobian -= np.outer(jacobian @ simulated, simulated)  # a change of the contrast alone changes nothing
            own = np.append(shared, count - 3 * (slices - number) + np.arange(3))
            gradient[own] -= jacobian @ measured
            hessian[np.ix_(own, own)] += jacobian @ jacobian.T
            correlation += float(simulated @ measured) / slices
        scale = slices * (1 - correlation + _LEAST_MISFIT)
        return gradient / scale, hessian / scale

    def _simulate(self, vector: NDArray[np.float64]) -> Simulation:
        key = vector.tobytes()
        if key not in self._simulations:
            self._simulations = {key: self._model.simulate(self._model.space.to_values(vector))}
        return self._simulations[key]
