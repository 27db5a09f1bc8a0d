"""What the compiler may assume of a function, beyond its derivative. Each is stated with its rule.

A trait only ever allows a shortcut, so a function with none is still differentiated rightly.
"""

from __future__ import annotations

import enum


class Trait(enum.Flag):
    NONE = 0

    #: It gives the shape or the type of its argument, which no write changes.
    QUERY = enum.auto()
    #: It makes an array, and reads no more of its first argument than the shape and the type.
    LIKE = enum.auto()
    #: It makes an array whose shape is its first argument.
    FILLS = enum.auto()
    #: The array that it makes is all zeros.
    ZEROS = enum.auto()
    #: The result has the shape of the first argument.
    SAME_SHAPE = enum.auto()
    #: The result has the type of the first argument, so it is not run to find that out.
    SAME_TYPE = enum.auto()
    #: It takes away the axes in `axis`, unless it is told to `keepdims`.
    REDUCES = enum.auto()
    #: A further last axis of its first argument, as batching adds, passes through it.
    LANEWISE = enum.auto()
    #: Its source is array code that branches only on types, so machine code can be made from it.
    ARRAY_CODE = enum.auto()

    #: Given numbers, it returns memory that nothing else refers to.
    ALLOCATES = enum.auto()
    #: It may return its argument itself, though its rule speaks of no view.
    MAY_PASS_THROUGH = enum.auto()
    #: Given an array, it returns that very array.
    SAME_ARRAY = enum.auto()
    #: It has no rule, and its result equals its first argument.
    SAME_VALUE = enum.auto()
    #: Its view can be taken of a shadow just as it was of the array.
    REPLAYS = enum.auto()
    #: The result has the elements of the first argument, in the same C order.
    RESHAPES = enum.auto()

    NEVER_RAISES = enum.auto()
    #: It never raises if it is given one array and nothing else.
    TAKES_ANY_ARRAY = enum.auto()
    #: Given numbers, all that it may raise is a `ValueError`.
    RAISES_VALUE_ERROR = enum.auto()
    #: Its only effect is that it may raise.
    CHECKS = enum.auto()

    #: It takes infinite data to a finite value, with a slope of zero.
    BOUNDED = enum.auto()
    #: What it makes of a size, such as `abs(x)`, is no longer zero only on a thin set.
    SHIFTS_ZERO = enum.auto()
