"""Print tapec/backends/native/library/coefficients.py.

Each elementary function is its leading terms, which are kept exact, plus a correction. The
correction is interpolated at Chebyshev nodes, which comes within a fraction of a bit of minimax.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from mpmath import mpf

PRECISION = 400
MARGIN = 1.01  # Rounding in a range reduction can land a little outside the ideal interval.
TYPES = {"f32": np.float32, "f64": np.float64}


class Fit(NamedTuple):
    formula: str
    correction: Callable[[mpf], mpf]
    interval: tuple[mpf, mpf]
    terms: dict[str, int]


def of_square(f: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda z: f(mpmath.sqrt(z))


def fits() -> dict[str, Fit]:
    half_ln2 = MARGIN * mpmath.ln2 / 2
    log_interval = (0, (MARGIN * (3 - 2 * mpmath.sqrt(2))) ** 2)
    octant = (0, (MARGIN * mpmath.pi / 4) ** 2)
    return {
        "EXP": Fit(
            "exp(r) = 1 + r + r**2 * P(r), for |r| <= log(2) / 2",
            lambda r: mpmath.hyp1f1(1, 3, r) / 2,  # This form has no 0 / 0.
            (-half_ln2, half_ln2),
            {"f32": 5, "f64": 10},
        ),
        "LOG": Fit(
            "log((1 + s) / (1 - s)) = 2 * s + s**3 * P(s**2), for |s| <= 3 - 2 * sqrt(2)",
            of_square(lambda s: 2 * (mpmath.atanh(s) - s) / s**3),
            log_interval,
            {"f32": 3, "f64": 7},
        ),
        "LONG_LOG": Fit(
            "The same, to 66 bits: 2 * s + 2 / 3 * s**3 + s**5 * P(s**2)",
            of_square(lambda s: 2 * (mpmath.atanh(s) - s - s**3 / 3) / s**5),
            log_interval,
            {"f64": 8},
        ),
        "SIN": Fit(
            "sin(r) = r + r**3 * P(r**2), for |r| <= pi / 4",
            of_square(lambda r: (mpmath.sin(r) - r) / r**3),
            octant,
            {"f32": 3, "f64": 6},
        ),
        "COS": Fit(
            "cos(r) = 1 - r**2 / 2 + r**4 * P(r**2), for |r| <= pi / 4",
            of_square(lambda r: (mpmath.cos(r) - 1 + r**2 / 2) / r**4),
            octant,
            {"f32": 3, "f64": 6},
        ),
        "ARCTAN": Fit(
            "arctan(t) = t + t**3 * P(t**2), for |t| <= 1",
            of_square(lambda t: (mpmath.atan(t) - t) / t**3),
            (0, 1),
            {"f32": 9, "f64": 21},
        ),
    }


@mpmath.workprec(PRECISION)
def source() -> str:
    lines = [
        '"""Constants, and polynomials with the lowest power first.',
        "",
        "Written by tools/fit_polynomials.py: change that, not this.",
        '"""',
        "",
        "from fractions import Fraction",
        "",
    ]
    constants = {"PI": mpmath.pi, "LN2": mpmath.ln2, "LN10": mpmath.ln10}
    lines += [f'{name} = Fraction("{mpmath.nstr(+x, 64)}")' for name, x in constants.items()]
    for name, fit in fits().items():
        lines += ["", f"# {fit.formula}", f"{name} = {{"]
        for kind, terms in fit.terms.items():
            highest_first = mpmath.chebyfit(fit.correction, fit.interval, terms, asc=False)
            rounded = [float(TYPES[kind](float(c))) for c in reversed(highest_first)]
            lines += [f'    "{kind}": (', *(f"        {c!r}," for c in rounded), "    ),"]
        lines.append("}")
    return "\n".join(lines)


if __name__ == "__main__":
    print(source())
