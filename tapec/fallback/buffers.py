"""Windows on an array's memory that are not arrays: memoryviews, and ctypes' objects and pointers.

One may be made before the array is given active values, so it is checked each time that it is used.
A memoryview of floats is followed as the array that it shows. Any other window on active values is
refused.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tapec_runtime.tape.access import is_active, pick, store
from tapec_runtime.tape.graph import wrap
from tapec_runtime.tape.memory import (
    borrowed,
    require_not_lender,
    require_unfollowed,
    require_unmapped,
    written,
)
from tapec_runtime.tape.tensor import Standin


def is_ctypes(thing: Any) -> bool:
    return is_ctypes_class(type(thing))


def is_ctypes_class(cls: type) -> bool:
    return hasattr(cls, "_b_base_")


def require_no_window(thing: Any) -> None:
    """Raise if active values can be read or overwritten through an object that is no array."""
    if not written:
        return
    if is_ctypes(thing):
        ctypes = sys.modules["ctypes"]
        if isinstance(thing, (ctypes._Pointer, ctypes.c_void_p)):
            require_unfollowed(ctypes.cast(thing, ctypes.c_void_p).value or 0, 1)
        else:
            require_unfollowed(ctypes.addressof(thing), ctypes.sizeof(thing))
    elif borrowed:
        require_not_lender(thing)


def require_no_way_in(function: Any, arguments: Iterable[Any]) -> None:
    """Raise if a call is given the address of active values, or the file that holds them."""
    for argument in arguments if borrowed or is_ctypes(function) else ():
        if isinstance(argument, (str, os.PathLike, io.FileIO, io.BufferedIOBase)):
            require_unmapped(
                getattr(argument, "name", "") if isinstance(argument, io.IOBase) else argument
            )
        elif is_ctypes(function) and type(argument) is int:
            require_unfollowed(argument, 1)
        elif is_ctypes(function):
            require_no_window(getattr(argument, "_obj", argument))


def getitem(view: memoryview, index: Any) -> Any:
    item = view[index]
    if type(item) is memoryview or not is_active(array := _array_of(view)):
        return item
    element = pick(wrap(Standin, array, None), index)
    return element.item() if type(element) is Standin else item


def setitem(view: memoryview, index: Any, value: Any) -> None:
    array = _array_of(view)
    if array.dtype.kind == "f" and not view.readonly:
        store(array, index, np.asarray(value) if type(value) is memoryview else value)
    else:
        view[index] = value


def _array_of(view: memoryview) -> np.ndarray:
    array = np.asarray(view)
    if written and array.dtype.kind != "f":
        require_unfollowed(array.ctypes.data, array.nbytes)
    return array


def elements(window: Any) -> Iterator[Any]:
    """Iterate over a memoryview or a ctypes array, whose memory may become active meanwhile."""
    for position, element in enumerate(window):
        require_no_window(window)
        yield getitem(window, position) if type(window) is memoryview else element


def tolist(view: memoryview) -> Any:
    array = _array_of(view)
    return wrap(Standin, array, None).tolist() if is_active(array) else view.tolist()
