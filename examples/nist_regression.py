"""Fit NIST's 27 reference problems in nonlinear regression, with Jacobians from tapec.

Give it the folder of .dat files from NIST's Statistical Reference Datasets. Each has data, starting
points, and estimates and standard deviations certified to 11 digits. The table says how many of
those digits the fit from the second starting point reproduces, for its worst parameter.
"""

import argparse
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import tapec


def saturation(b, x):
    return b[0] * (1 - np.exp(-b[1] * x))


def chwirut(b, x):
    return np.exp(-b[0] * x) / (b[1] + b[2] * x)


def decays(b, x):
    return sum(b[i] * np.exp(-b[i + 1] * x) for i in range(0, len(b), 2))


def peaks(b, x):
    y = b[0] * np.exp(-b[1] * x)
    for height, centre, width in (b[2:5], b[5:8]):
        y += height * np.exp(-((x - centre) ** 2) / width**2)
    return y


def rational(b, x):
    degree = len(b) // 2
    above, below = b[0], 1.0
    for power in range(1, degree + 1):
        above = above + b[power] * x**power
        below = below + b[degree + power] * x**power
    return above / below


def cycles(b, x):
    y = b[0]
    for period, cosine, sine in ((12.0, b[1], b[2]), b[3:6], b[6:9]):
        angle = 2 * np.pi * x / period
        y = y + cosine * np.cos(angle) + sine * np.sin(angle)
    return y


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": peaks,
    "Gauss2": peaks,
    "Gauss3": peaks,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": decays,
    "Lanczos2": decays,
    "Lanczos3": decays,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * np.exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, time, heat: b[0] - b[1] * time * np.exp(-b[2] * heat),
    "Rat42": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
    "Thurber": rational,
}


class Problem(NamedTuple):
    start: np.ndarray
    estimates: np.ndarray
    deviations: np.ndarray
    response: np.ndarray
    predictors: tuple[np.ndarray, ...]


def read(path):
    text = path.read_text()
    rows = re.findall(r"^\s*b\d+\s*=(.*)$", text, re.MULTILINE)
    _, start, estimates, deviations = np.loadtxt(rows, unpack=True)
    response, *predictors = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:], unpack=True)
    if "log[y]" in text:
        response = np.log(response)
    return Problem(start, estimates, deviations, response, tuple(predictors))


def residuals(b, model, problem):
    return model(b, *problem.predictors) - problem.response


def fit(model, problem):
    """Return the least-squares estimates and their standard deviations."""
    found = least_squares(
        residuals,
        problem.start,
        tapec.jacobian(residuals),
        args=(model, problem),
        method="lm",
        ftol=1e-15,
        xtol=1e-15,
        gtol=1e-15,
    )
    observations, parameters = found.jac.shape
    variance = np.sum(found.fun**2) / (observations - parameters)
    # The inverse of J'J, from J's triangular factor, since forming J'J squares its condition.
    inverse = np.linalg.inv(np.linalg.qr(found.jac, mode="r"))
    return found.x, np.sqrt(variance * np.sum(inverse**2, axis=1))


def digits(found, certified):
    return -np.log10(max(np.max(np.abs(found / certified - 1)), 1e-11))


def plot(fits, path):
    """Draw each problem's data and fitted values against its first predictor."""
    from matplotlib.figure import Figure

    columns = min(len(fits), 6)
    rows = -(-len(fits) // columns)
    figure = Figure(figsize=(2.4 * columns, 2 * rows), layout="constrained")
    for position, (name, (problem, estimates)) in enumerate(fits.items(), start=1):
        x, fitted = problem.predictors[0], MODELS[name](estimates, *problem.predictors)
        order = np.argsort(x)
        axes = figure.add_subplot(rows, columns, position, title=name)
        axes.plot(x, problem.response, ".", color="0.5", markersize=3)
        axes.plot(x[order], fitted[order], "-" if len(problem.predictors) == 1 else "+")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fits, such as nist.png")
    options = parser.parse_args()
    paths = [path for path in sorted(options.folder.glob("*.dat")) if path.stem in MODELS]
    if not paths:
        parser.error("the folder holds none of NIST's files, such as Misra1a.dat")

    print(f"{'problem':10}{'estimates':>11}{'deviations':>12}")
    scores, fits = [], {}
    for path in paths:
        problem = read(path)
        estimates, deviations = fit(MODELS[path.stem], problem)
        fits[path.stem] = problem, estimates
        scores.append(
            (digits(estimates, problem.estimates), digits(deviations, problem.deviations))
        )
        print(f"{path.stem:10}{scores[-1][0]:11.1f}{scores[-1][1]:12.1f}")
    good = np.sum(np.array(scores) >= (6, 5), axis=0)
    print(f"Estimates to 6 digits: {good[0]} of {len(paths)}.")
    print(f"Standard deviations to 5 digits: {good[1]} of {len(paths)}.")
    if options.plot:
        plot(fits, options.plot)


if __name__ == "__main__":
    main()
