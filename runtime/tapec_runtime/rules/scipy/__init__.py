"""Rules for SciPy. Each family is registered once the user has imported its part of SciPy."""

from tapec_runtime.registry import when_imported

_FAMILIES = {
    "special": ("special", "bessel", "incomplete", "exponentials"),
    "linalg": ("solves", "lu", "banded", "decompositions", "matrix_functions", "structured"),
    "fft": ("fft",),
    "stats": ("univariate", "multivariate", "gaussians"),
    "spatial": ("distances", "searches", "rotations"),
    "interpolate": ("interpolate", "tables", "surfaces", "grids", "curve_twin"),
    "ndimage": ("ndimage", "resampling"),
    "optimize": ("roots", "minimisers", "assignments"),
    "signal": ("signal", "peaks"),
    "sparse": ("sparse", "sparse_makers", "sparse_solves", "sparse_twin", "iterative", "spectra"),
    "integrate": ("quadrature", "ode", "quad", "bvp"),
}

for _part, _modules in _FAMILIES.items():
    for _module in _modules:
        when_imported(f"scipy.{_part}", f"{__name__}.{_module}")
