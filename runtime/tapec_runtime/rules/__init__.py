"""The built-in rules, a module for each family. Importing this package registers them."""

# ruff: noqa: F401

import tapec_runtime.rules.arithmetic
import tapec_runtime.rules.constants
import tapec_runtime.rules.conversions
import tapec_runtime.rules.einsum
import tapec_runtime.rules.elementary
import tapec_runtime.rules.indexing
import tapec_runtime.rules.joining
import tapec_runtime.rules.kernel_layer
import tapec_runtime.rules.linalg
import tapec_runtime.rules.piecewise
import tapec_runtime.rules.products
import tapec_runtime.rules.reductions
import tapec_runtime.rules.views
