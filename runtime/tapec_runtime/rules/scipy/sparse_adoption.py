"""Turns a SciPy matrix into a proxy, in place, when active values are stored in it."""

from __future__ import annotations

import functools
from typing import Any

from tapec_runtime.dispatch import adopters
from tapec_runtime.rules.proxies import described
from tapec_runtime.rules.scipy.sparse_proxy import KINDS, Sparse, original, proxy_of, withhold
from tapec_runtime.rules.scipy.sparse_subscripts import place_of
from tapec_runtime.rules.solving.pushes import followed
from tapec_runtime.rules.substitutes import refusal
from tapec_runtime.tape.graph import context, wrap
from tapec_runtime.tape.tensor import Standin


class _Dictionary(Sparse, dict):  # type: ignore[type-arg]
    """An adopted matrix of the format DOK, which is laid out in memory as a dict is."""

    keys, __contains__ = described("keys"), described("__contains__")

    def get(self, key: Any, default: Any = 0.0) -> Any:
        return self[key] if place_of(self.shape, key) is not None else default

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise refusal("This use of a DOK matrix as a dict", "Index it, or convert it with tocoo.")

    items = values = update = pop = popitem = setdefault = clear = __delitem__ = _refuse


_set_class = vars(object)["__class__"].__set__


@functools.cache
def _laid_out_as(kind: Any) -> type:
    """Return a class of proxies that an instance of `kind` can be changed to.

    CPython asks that the classes which first give each a `__dict__` have the same base.
    """
    if issubclass(kind, dict):
        return _Dictionary
    while kind.__dictoffset__:
        kind = kind.__base__
    return type("Sparse", (type("Layout", (kind,), {}), Sparse), {})


def adopted(matrix: Any, shares_data: bool = False) -> Sparse:
    """Turn one of SciPy's own matrices into a proxy, in place, until the outermost trace stops.

    It is about to be given active values, which every name for it has to see. With `shares_data`
    they are written to its `data`. Otherwise that array raises if it is used again.
    """
    kind: Any = type(matrix)
    state = vars(matrix)
    own, proxy = kind.__new__(kind), proxy_of(matrix)
    vars(own).update(state)
    if own.dtype.kind not in "fc":
        raise refusal(f"A store of active values in a sparse matrix of {own.dtype}")
    data = None if own.format in ("lil", "dok") else own.data
    if data is not None:
        own.data = data.copy()
    state.clear()
    _set_class(matrix, _laid_out_as(kind))
    Sparse.__init__(matrix, own, proxy._now())
    if shares_data:
        matrix._lend(wrap(Standin, data, None))
    elif data is not None:
        withhold(data, followed(0.0))

    def give_back() -> None:
        own = original(matrix)
        if data is not None and data.shape == own.data.shape and data.dtype == own.dtype:
            data[...], own.data = own.data, data
        state.clear()
        _set_class(matrix, kind)
        state.update(vars(own))

    context.traces[0].at_stop.append(give_back)
    return matrix  # type: ignore[no-any-return]


adopters.update(dict.fromkeys(KINDS, adopted))
