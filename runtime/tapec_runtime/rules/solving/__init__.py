"""What the rules of solvers share, for the compiler and the tape alike.

The library's solver runs once, on plain values, and gives the result. Plain code then makes a
*plan*: the steps or panels on which the derivatives too meet the tolerance, and where the user's
function switches. Last, a short formula follows that plan on active values. It calls the user's
function and does arithmetic, so every mode and back end can differentiate it.

A rule reaches all this through a `Solve`. It is written in the Python that the compiler follows,
apart from the functions that it hands to `Solve.on_values`.
"""
