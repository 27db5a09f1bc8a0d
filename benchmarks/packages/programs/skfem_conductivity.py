"""Identify a conductivity field's coefficients in a Poisson problem."""

import numpy as np
from skfem import Basis, BilinearForm, ElementTriP1, MeshTri, condense, solve
from skfem.helpers import dot, grad
from skfem.models.poisson import unit_load

BASIS = Basis(MeshTri().refined(3), ElementTriP1())
LOAD = unit_load.assemble(BASIS)


def loss(c):
    @BilinearForm
    def stiffness(u, v, w):
        return np.exp(c[0] + c[1] * w.x[0] + c[2] * w.x[1]) * dot(grad(u), grad(v))

    u = solve(*condense(stiffness.assemble(BASIS), LOAD, D=BASIS.get_dofs()))
    return np.sum((u - 0.03) ** 2)


def make_args():
    return (np.array([0.1, 0.5, -0.3]),)


WRT = (0,)
