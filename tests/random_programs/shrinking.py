"""Makes a failing program small, by trying edits to its syntax tree until none keeps the failure.

Most edits give a program that is broken in some other way, which the caller's test rejects.
"""

import ast
import functools
import itertools
import pickle
import warnings


def shrink(text, still_fails):
    tree, tried = ast.parse(text), set()
    text = ast.unparse(tree)
    while True:
        before = text
        for edits in (_result_edits, _statement_edits, _parameter_edits, _expression_edits):
            position = 0
            while True:
                # Far quicker than `copy.deepcopy`.
                candidate = pickle.loads(pickle.dumps(tree))
                edit = next(itertools.islice(edits(candidate), position, None), None)
                if edit is None:
                    break
                edit()
                smaller = ast.unparse(candidate)
                if len(smaller) < len(text) and smaller not in tried and _compiles(smaller):
                    tried.add(smaller)
                    if still_fails(smaller):
                        tree, text = candidate, smaller
                        continue
                position += 1
        if text == before:
            return text + "\n"


def _compiles(text):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            compile(text, "<candidate>", "exec")
    except SyntaxError:
        return False
    return True


def _splice(items, position, replacement):
    return lambda: items.__setitem__(slice(position, position + 1), replacement)


def _result_edits(tree):
    """Drop a point, or keep one term of a result. These free most for the other edits to remove."""
    points = tree.body[-1].value.elts
    for position in reversed(range(len(points))):
        yield _splice(points, position, [])
    for node in ast.walk(tree):
        total = node.value if isinstance(node, ast.Return) else None
        while isinstance(total, ast.BinOp):
            yield functools.partial(setattr, node, "value", total.right)
            total = total.left
            if not isinstance(total, ast.BinOp):
                yield functools.partial(setattr, node, "value", total)


def _statement_edits(tree):
    """Drop a statement, or put one of its own blocks in its place."""
    for node in ast.walk(tree):
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if not isinstance(block, list):
                continue
            for position, statement in reversed(list(enumerate(block))):
                if isinstance(statement, ast.Import):
                    continue
                yield _splice(block, position, [] if len(block) > 1 else [ast.Pass()])
                if isinstance(statement, ast.If | ast.For | ast.While):
                    yield _splice(block, position, statement.body)
                    yield statement.orelse.clear
                    if statement.orelse:
                        yield _splice(block, position, statement.orelse)
                elif isinstance(statement, ast.Assign | ast.AugAssign) and node is not tree:
                    yield _splice(block, position, [ast.Expr(statement.value)])


def _parameter_edits(tree):
    """Drop a parameter of `f`, along with its argument."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    parameters, wrt = functions["f"].args.args, tree.body[-2]

    def drop(position):
        del parameters[position], functions["make_args"].body[-1].value.elts[position]
        kept = [i - (i > position) for i in ast.literal_eval(wrt.value) if i != position]
        wrt.value = ast.parse(repr(tuple(kept)), mode="eval").body

    for position in range(len(parameters)):
        if ast.literal_eval(wrt.value) != (position,):
            yield functools.partial(drop, position)


def _expression_edits(tree):
    """Replace an expression by one inside it, or by a constant."""
    for definition in tree.body:
        if getattr(definition, "name", "make_args") == "make_args":
            continue
        for parent in ast.walk(definition):
            for field, value in ast.iter_fields(parent):
                for position, node in enumerate(value if isinstance(value, list) else [value]):
                    for simpler in _simpler(node) if field != "func" else ():
                        if isinstance(value, list):
                            yield _splice(value, position, [simpler])
                        else:
                            yield functools.partial(setattr, parent, field, simpler)


def _simpler(node):
    if not isinstance(node, ast.expr) or isinstance(node, ast.Name | ast.Constant | ast.Slice):
        return []
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return [node.value] if isinstance(node, ast.Subscript) else []
    match node:
        case ast.Call(func=ast.Attribute(value=receiver), args=args):
            inner = args if getattr(receiver, "id", "") in ("np", "math") else [receiver, *args]
        case ast.Call(args=args):
            inner = args
        case ast.Subscript(value=value) | ast.Attribute(value=value):
            inner = [value]
        case _:
            inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return [*inner, ast.Constant(0.5), ast.Constant(1)]
