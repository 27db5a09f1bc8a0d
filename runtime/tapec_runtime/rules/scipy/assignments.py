"""The assignment problem, whose solution is piecewise constant in the costs."""

from scipy import optimize

from tapec_runtime.registry import nondifferentiable

nondifferentiable(optimize.linear_sum_assignment)
