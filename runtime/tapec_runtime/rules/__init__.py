"""The built-in rules, a module for each family. Importing this package registers them."""

# ruff: noqa: F401

import tapec_runtime.rules.arithmetic
import tapec_runtime.rules.calculus
import tapec_runtime.rules.constants
import tapec_runtime.rules.conversions
import tapec_runtime.rules.convolutions
import tapec_runtime.rules.cumulative
import tapec_runtime.rules.diagonals
import tapec_runtime.rules.einsum
import tapec_runtime.rules.elementary
import tapec_runtime.rules.histograms
import tapec_runtime.rules.indexing
import tapec_runtime.rules.joining
import tapec_runtime.rules.kernel_layer
import tapec_runtime.rules.linalg
import tapec_runtime.rules.mapping
import tapec_runtime.rules.ordering
import tapec_runtime.rules.piecewise
import tapec_runtime.rules.polynomials
import tapec_runtime.rules.products
import tapec_runtime.rules.reductions
import tapec_runtime.rules.repeating
import tapec_runtime.rules.scipy
import tapec_runtime.rules.statistics
import tapec_runtime.rules.ufunc_methods
import tapec_runtime.rules.views
import tapec_runtime.rules.writing
from tapec_runtime.registry import when_imported

# NumPy imports these only when they are asked for.
when_imported("numpy.fft", "tapec_runtime.rules.fft")
when_imported("numpy.polynomial", "tapec_runtime.rules.series")
when_imported("numpy.random", "tapec_runtime.rules.draws")
