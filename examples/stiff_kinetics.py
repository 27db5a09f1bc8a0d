"""Fit the three rate constants of Robertson's reaction, with standard errors.

The rates span nine orders of magnitude, so the equations are stiff. The model is an ordinary call
of `solve_ivp`, and the data are its concentrations with 2% noise.
"""

import argparse

import numpy as np
from scipy.integrate import solve_ivp

import tapec

TRUTH = {"A -> B": 0.04, "2 B -> B + C": 3e7, "B + C -> A + C": 1e4}
TIMES, NOISE = np.logspace(-3.5, 5, 35), 0.02


def rates(t, y, k):
    a, b, c = y
    return [-k[0] * a + k[2] * b * c, k[0] * a - k[2] * b * c - k[1] * b**2, k[1] * b**2]


def concentrations(log_k, times):
    solution = solve_ivp(
        rates,
        (0, times[-1]),
        [1.0, 0, 0],
        "BDF",
        times,
        args=(np.exp(log_k),),
        rtol=1e-7,
        atol=1e-13,
    )
    return solution.y


def residuals(log_k, observed):
    return (concentrations(log_k, TIMES) / observed - 1) / NOISE


def plot(observed, log_k, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes, times = figure.subplots(), np.geomspace(TIMES[0], TIMES[-1], 300)
    curves = zip("ABC", observed, concentrations(log_k, times), strict=True)
    for species, measured, fitted in curves:
        (line,) = axes.loglog(times, fitted, label=species)
        axes.loglog(TIMES, measured, ".", color=line.get_color())
    axes.set(xlabel="time", ylabel="concentration", title="Measurements and the fitted model")
    axes.legend()
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fit, such as fit.png")
    options = parser.parse_args()

    exact = concentrations(np.log(list(TRUTH.values())), TIMES)
    observed = exact * np.random.default_rng(0).normal(1, NOISE, exact.shape)

    fit = tapec.least_squares(residuals, np.log([0.1, 1e7, 3e3]), args=(observed,))
    print(f"Fitted with {fit.njev} Jacobians.")
    for (reaction, true), k, error in zip(TRUTH.items(), np.exp(fit.x), fit.stderr, strict=True):
        print(f"{reaction:15} {k:.4g} +- {k * error:.2g}   (true {true:g})")
    if options.plot:
        plot(observed, fit.x, options.plot)


if __name__ == "__main__":
    main()
