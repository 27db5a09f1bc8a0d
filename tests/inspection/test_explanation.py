import functools
import pickle

import numpy as np

import tapec


def damped(v, rate):
    return np.sin(v) * rate


def loss(x, w):
    weights = np.exp(w)
    s = 0.0
    for i in range(len(x)):
        s = s * damped(x[i], weights[i]) + 1
    print(s)
    return s


def dynamic(x):
    """Squares it."""
    y = damped(x, 2.0)
    return eval("y * y", {"y": y})


def section(text, fragment):
    """Return a line of an explanation and the marks and notes under it, each as its two sides."""
    rows = [line.split("|", 1) for line in text.splitlines() if "|" in line]
    start = next(at for at, (_, code) in enumerate(rows) if fragment in code)
    end = next((at for at in range(start + 1, len(rows)) if rows[at][0].strip()), len(rows))
    return rows[start:end]


def marked(text, fragment, marks):
    (_, code), *below = section(text, fragment)
    underline = below[0][1] if below and "->" not in below[0][1] else ""
    return "".join(char for char, mark in zip(code, underline, strict=False) if mark in marks)


def test_marks_and_saves_without_running_the_function(capsys):
    text = tapec.grad(loss, backend="numpy").explain(np.ones(2), np.ones(2))
    assert capsys.readouterr().out == ""
    assert marked(text, "weights = ", "^~") == marked(text, "for i in", "^~") == ""
    assert marked(text, "s = s *", "^~") == "s * damped(x[i], weights[i]) + 1"
    assert marked(text, "s = s *", "^") == "sx"
    assert marked(text, "return np.sin", "^") == "v"
    assert "saves np.sin(v) * rate" in section(text, "return np.sin")[-1][1]
    assert "NumPy" in section(text, "s = s *")[0][0]


def test_marks_follow_wrt():
    text = tapec.grad(loss, wrt="w").explain(np.ones(2), np.ones(2))
    assert marked(text, "weights = ", "^~") == "np.exp(w)"
    assert marked(text, "return np.sin", "^") == "rate"


def test_says_what_runs_as_machine_code_and_why_the_rest_does_not():
    derivative = tapec.grad(loss)
    derivative(np.ones(2), np.ones(2))
    text = derivative.explain()
    assert "machine code" in section(text, "s = s *")[0][0]
    (engine, _), (_, note) = section(text, "print(s)")
    assert "NumPy" in engine
    assert "print" in note


def test_says_why_a_function_is_on_the_tape():
    derivative = tapec.grad(dynamic)
    derivative(1.0)
    text = derivative.explain()
    (engine, _), *_, (_, note) = section(text, "return eval")
    assert "tape" in engine
    assert "tape" not in section(text, "Squares it.")[0][0]
    assert "eval" in note
    assert "compiled" in section(text, "return np.sin")[0][0]
    assert 'backend="tape"' in tapec.grad(dynamic, backend="tape").explain()


def test_wide_characters_keep_the_marks_in_place():
    text = tapec.grad(lambda θ, 重: 重 + np.cos(θ), backend="numpy").explain(1.0, 2.0)
    (_, code), (_, underline), *_ = section(text, "np.cos")
    assert underline.rindex("^") == code.rindex("θ") + 2


def test_other_callables_and_transforms():
    class Model:
        def __call__(self, x):
            return np.tanh(x) * x

    for derivative in (tapec.grad(Model()), tapec.vjp(Model().__call__), tapec.hessian(Model())):
        assert marked(derivative.explain(1.0), "np.tanh", "^") == "xx"
    assert marked(tapec.grad(functools.partial(damped, 1.0)).explain(), "np.sin", "^") == "rate"
    assert "not available" in tapec.grad(eval("lambda x: x * x")).explain(1.0)


def test_is_plain_text_that_shows_itself():
    text = tapec.grad(damped).explain()
    assert repr(text) == str(text) == pickle.loads(pickle.dumps(text))
    assert text.isascii()
