"""Swing a pendulum upright with the least effort, by direct collocation with sparse derivatives.

The unknowns are the state and the torque at each knot. Each step of the dynamics is a constraint
between two neighbouring knots, so the Jacobian and the Hessian are almost empty. `tapec.minimize`
finds their patterns from the loop.
"""

import argparse

import numpy as np
from scipy.integrate import solve_ivp

import tapec

KNOTS, DURATION = 400, 4.0
TIMES, STEP = np.linspace(0, DURATION, KNOTS, retstep=True)
HANGING, UPRIGHT = np.zeros(2), np.array([np.pi, 0])


def rates(state, torque):
    angle, speed = state
    return np.array([speed, torque - 9.81 * np.sin(angle) - 0.1 * speed])


def effort(plan):
    return np.trapezoid(plan["torques"] ** 2, dx=STEP)


def defects(plan):
    """Return how far the plan is from its two ends, and from the trapezoidal rule at each step."""
    states, torques = plan["states"], plan["torques"]
    steps = np.empty((KNOTS - 1, 2))
    for k in range(KNOTS - 1):
        mean_rate = (rates(states[k], torques[k]) + rates(states[k + 1], torques[k + 1])) / 2
        steps[k] = (states[k + 1] - states[k]) / STEP - mean_rate
    return states[0] - HANGING, steps, states[-1] - UPRIGHT


def simulated(torques):
    """Return where the torques really take the pendulum."""

    def driven(t, state):
        return rates(state, np.interp(t, TIMES, torques))

    return solve_ivp(driven, (0, DURATION), HANGING, rtol=1e-8, atol=1e-8).y[:, -1]


def plot(plan, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(TIMES, plan["states"][:, 0], label="angle")
    axes.plot(TIMES, plan["torques"], label="torque")
    axes.set(xlabel="time", title="The swing with the least effort")
    axes.legend()
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the plan, such as swing.png")
    options = parser.parse_args()

    start = {"states": np.linspace(HANGING, UPRIGHT, KNOTS), "torques": np.zeros(KNOTS)}
    pattern = tapec.jacobian(defects, sparse=True).sparsity(start)
    print(f"The Jacobian is {pattern.shape[0]} by {pattern.shape[1]}, with {pattern.nnz} entries.")

    dynamics = {"type": "eq", "fun": defects}
    fit = tapec.minimize(effort, start, method="trust-constr", constraints=dynamics)
    angle, speed = simulated(fit.x["torques"])
    print(f"After {fit.nit} iterations the effort is {fit.fun:.3f}.")
    print(f"Simulated with those torques, it ends at angle {angle:.3f} and speed {speed:.3f}.")
    if options.plot:
        plot(fit.x, options.plot)


if __name__ == "__main__":
    main()
