"""Area of a finite-element surface, against its nodal heights."""

import numpy as np
from skfem import Basis, ElementTriP1, Functional, MeshTri
from skfem.helpers import dot, grad

BASIS = Basis(MeshTri().refined(3), ElementTriP1())


@Functional
def area(w):
    return np.sqrt(1 + dot(grad(w["u"]), grad(w["u"])))


def loss(heights):
    return area.assemble(BASIS, u=BASIS.interpolate(heights))


def make_args():
    x, y = BASIS.doflocs
    return (np.sin(3 * x) * y,)


WRT = (0,)
