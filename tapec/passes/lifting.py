"""Lambda lifting: passes each callee the outer values that it uses, as further parameters."""

from __future__ import annotations

import dataclasses

from tapec.ir.nodes import (
    Function,
    Invoke,
    Loop,
    Var,
    exits_of,
    functions_of,
    operands_of,
    replace_exits,
    replace_operands,
    results_of,
    substituted,
    variables_in,
    walk,
)


def close_callees(entry: Function) -> None:
    functions = functions_of(entry)
    defined = {function: _defined_in(function) for function in functions}
    free: dict[Function, dict[Var, None]] = {function: {} for function in functions[1:]}
    has_grown = True
    while has_grown:
        has_grown = False
        for function, found in free.items():
            used = list(variables_in(*function.body.yields))
            for statement in walk(function.body):
                used += variables_in(*operands_of(statement), *exits_of(statement))
                used += free[statement.callee] if isinstance(statement, Invoke) else ()
            new = [each for each in used if each not in defined[function] and each not in found]
            found.update(dict.fromkeys(new))
            has_grown |= bool(new)
    for function in functions:
        own = {each: dataclasses.replace(each) for each in free.get(function, ())}

        def local(variable: Var, own: dict[Var, Var] = own) -> Var:
            return own.get(variable, variable)

        for statement in walk(function.body):
            if isinstance(statement, Invoke):
                statement.args += free[statement.callee]
            replace_operands(statement, local)
            replace_exits(statement, local)
        function.body.yields = [substituted(value, local) for value in function.body.yields]
        function.parameters += own.values()


def _defined_in(function: Function) -> set[Var]:
    defined = set(function.parameters)
    for statement in walk(function.body):
        defined.update(results_of(statement))
        if isinstance(statement, Loop):
            defined.update([statement.index, *statement.carried])
    return defined
