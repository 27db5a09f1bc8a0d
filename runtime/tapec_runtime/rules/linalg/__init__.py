"""Rules for `numpy.linalg`, each for one matrix or a stack. Importing this registers them."""

# ruff: noqa: F401

import tapec_runtime.rules.linalg.determinants
import tapec_runtime.rules.linalg.eigen
import tapec_runtime.rules.linalg.least_squares
import tapec_runtime.rules.linalg.norms
import tapec_runtime.rules.linalg.orthogonal
import tapec_runtime.rules.linalg.solves
import tapec_runtime.rules.linalg.triangular
