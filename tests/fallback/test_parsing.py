"""A number that comes back from the text of an active one is refused. Output alone is not."""

import configparser
import contextlib
import csv
import io
import logging
import os
import pprint
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tapec
from tests.fallback.checks import POINT, check_gradient

LOGGER = logging.getLogger(__name__)
DOUBLE = "print(2 * float(open('deck').read()))"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    """Work in a directory with a log, and a file of data that has the digits of `POINT`."""
    monkeypatch.chdir(tmp_path)
    np.savetxt("data", POINT, "%.1f")
    os.utime("data", (0, 0))
    with contextlib.closing(logging.FileHandler("log")) as handler:
        monkeypatch.setattr(LOGGER, "handlers", [handler])
        LOGGER.setLevel(logging.INFO)
        yield


def _stored(values):
    array = np.zeros(4)
    array[:] = values
    return array


def input_deck(x):
    with tempfile.TemporaryFile("w+") as file:
        file.write(f"{x[0]} {2 * x[1]}\n")
        file.seek(0)
        return np.sum(np.loadtxt(file) ** 2)


def rounded_in_a_file(x):
    Path("deck").write_text(f"{x[0]:.3f}")
    return np.genfromtxt("deck") * x[1]


def printed_to_a_file(x):
    file = open("deck", "w")  # noqa: SIM115
    print(x[0], file=file)
    file.close()
    return float(Path("deck").read_text())


def read_by_pandas(x):
    Path("deck").write_text(f"a,b\n{x[0]},u\n")
    return pd.read_csv("deck").a.sum()


def answered_by_another_program(x):
    Path("deck").write_text(str(x[0]))
    return float(subprocess.check_output([sys.executable, "-S", "-c", DOUBLE]))


def read_from_the_log(x):
    LOGGER.info("%.12f", x[0])
    return np.loadtxt("log", ndmin=1)[-1]


def captured_from_the_console(x):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        _show(x[0])
    return float(output.getvalue())


def _show(value):
    print(value)


def _spell(value):
    return f"{value}"


def spelled_by_a_compiled_callee(x):
    try:
        return float(_spell(x[0]))
    except ValueError:
        return 0.0


def stored_as_text(x):
    y = np.zeros(2)
    y[0] = str(x[0])
    return y.sum()


def kept_in_the_environment(x):
    os.environ["TAPEC_TEST_RATE"] = str(x[0])
    return float(os.environ.pop("TAPEC_TEST_RATE"))


def kept_by_a_parser(x):
    settings = configparser.ConfigParser()
    settings.read_string(f"[model]\nrate = {x[0]}")
    return settings.getfloat("model", "rate")


def computed_by_a_database(x):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        return database.execute(f"select 2 * {x[0]}").fetchone()[0]


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize(
    "f",
    [
        *(input_deck, rounded_in_a_file, printed_to_a_file, read_by_pandas, read_from_the_log),
        *(answered_by_another_program, captured_from_the_console, spelled_by_a_compiled_callee),
        *(stored_as_text, kept_in_the_environment, kept_by_a_parser, computed_by_a_database),
        lambda x: float("%.12e" % x[0]) ** 2,  # noqa: UP031
        lambda x: float(b"%f" % x[0]),
        lambda x: float(f"{x[0] / POINT[0]:g}"),
        lambda x: np.array(f"{x[0]},{x[1]}".split(","), dtype=float).sum(),
        lambda x: np.array([str(value) for value in x]).astype(float).sum(),
        lambda x: np.array([x[0], str(x[1])], dtype=float).sum(),
        lambda x: np.fromstring(str(x)[1:-1], sep=" ").sum(),
        lambda x: np.fromstring(f"{_stored(x)}"[1:-1], sep=" ").sum(),
        lambda x: np.loadtxt(f"{value}" for value in x).sum(),
        lambda x: float(np.format_float_scientific(x[0])),
        lambda x: float(pprint.pformat(x[0].item())),
        lambda x: pd.to_numeric(pd.Series([str(x[0])])).sum(),
        lambda x: tomllib.loads(f"a = {x[0]}")["a"],
        lambda x: sum(sum(row) for row in csv.reader([f"{x[0]}"], quoting=csv.QUOTE_NONNUMERIC)),
    ],
)
def test_a_round_trip_is_refused(f, backend):
    with pytest.raises(tapec.EscapeError, match="turned into text") as caught:
        tapec.grad(f, backend=backend)(POINT)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("f", [rounded_in_a_file, printed_to_a_file, stored_as_text])
def test_the_compiler_foresees_it(f, backend):
    with pytest.raises(tapec.CompileError, match="turned into text"):
        tapec.grad(f, backend=backend)(POINT)


@pytest.mark.parametrize("reader", [np.fromfile, lambda path: np.memmap(path, float, "r")])
def test_a_mapped_file_cannot_be_read_by_its_name(reader):
    def f(x):
        mapped = np.memmap("mapped", float, "w+", shape=4)
        mapped[:] = x
        return reader("mapped")[0] * x[1]

    with pytest.raises(tapec.EscapeError, match="by another way"):
        tapec.grad(f)(POINT)


def printed(x):
    print(x, x[0], f"{x[2]} {_stored(x)}")
    return np.loadtxt("data") @ x * float("0.7") * float("1.3")


def logged_last(x):
    loss = np.loadtxt("data") @ x
    LOGGER.info("%s at %s", loss, x)
    Path("progress").write_text(f"{x[0]},{loss}\n")
    return loss


@pytest.mark.parametrize("backend", ["auto", "numpy", "native", "tape"])
@pytest.mark.parametrize("f", [printed, logged_last])
def test_output_is_no_obstacle(f, backend):
    check_gradient(f, backend)


def logged_first(x):
    LOGGER.info("%s", x[0])
    LOGGER.info(f"{x[2]}")
    with open("progress", "a") as file:
        file.write(f"{x[1]}\n")
    return np.loadtxt("data") @ x * float("0.7") * float("1.3")


def read_back_only_to_be_shown(x):
    Path("progress").write_text(f"{x[0]}")
    print(np.loadtxt("progress"))
    return x @ x


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize("f", [logged_first, read_back_only_to_be_shown])
def test_files_that_the_result_does_not_come_from_are_no_obstacle(f, backend):
    check_gradient(f, backend)


@pytest.mark.parametrize("text", ["str(x)", "'%.12e' % x"])
def test_a_function_without_source_is_checked_too(text):
    with pytest.raises(tapec.EscapeError, match="turned into text"):
        tapec.grad(eval(f"lambda x: float({text}) * x"))(0.7)
    assert tapec.grad(eval(f"lambda x: print({text}) or float('2') * x"))(0.7) == 2.0


def test_stop_gradient_makes_the_text_a_constant():
    def f(x):
        return x * float(str(tapec.stop_gradient(x)))

    assert tapec.grad(f)(1.5) == 1.5
