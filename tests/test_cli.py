import errno
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tapec.cli import main

MODEL = """\
import numpy as np
import tapec

print("loading")

def make_args():
    return np.array([0.5, 1.0]), 2.0

def loss(x, gain):
    total = 0.0
    for i in range(len(x)):
        total += gain * np.sin(x[i])
    return total

@tapec.grad(wrt="b")
def decorated(a, b):
    return a * b * b

def evaluated(x):
    square = x * x
    return eval("square")

def halved(x):
    return x * tapec.stop_gradient(x)

if __name__ == "__main__":
    raise SystemExit("ran as a script")
"""


@pytest.fixture
def tapec(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds model.py, and return its status and streams."""
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        sys.modules.pop("model", None)
        return status, *capsys.readouterr()

    return run


def test_show_prints_only_source_that_runs(tapec):
    status, out, err = tapec("show model.py:loss --wrt x,gain np.ones(3) gain=-1.0")
    assert (status, err) == (0, "loading\n")
    scope = {"np": np}
    exec(out, scope)
    dx, dgain = scope["grad_loss"](np.zeros(2), 3.0)
    assert (list(dx), dgain) == ([3.0, 3.0], 0.0)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("show model.py:decorated", "return db"),
        ("show model:decorated --wrt 0 --value -1.0 -np.e", "def value_and_grad_decorated(a, b)"),
        ("show model.py:loss *make_args() --ir", "function grad_loss(%x: float64[:]"),
        ("show model.py:loss *make_args() --llvm", "define "),
        ("explain model.py:loss *make_args() --run", "machine code |"),
        ("explain model.py:loss *make_args() --backend numpy", "NumPy |"),
        ("explain model.py:evaluated 1.0", "on the tape"),
        ("--help", "exit status:"),
        ("check --help", "--wrt"),
    ],
)
def test_output(tapec, line, expected):
    status, out, _ = tapec(line)
    assert status == 0
    assert expected in out


@pytest.mark.parametrize("command", ["show", "explain"])
def test_html(tapec, tmp_path, command):
    assert tapec(f"{command} model.py:loss *make_args() --html page.html")[0] == 0
    assert 'id="adjoint"' in (tmp_path / "page.html").read_text()


def test_export(tapec):
    assert tapec("export model.py:loss *make_args()")[:2] == (0, "Wrote grad_loss.py\n")
    gradient = runpy.run_path("grad_loss.py")["grad_loss"]
    np.testing.assert_allclose(gradient(np.zeros(3), 2.0), [2.0, 2.0, 2.0])


WRITERS = ["show {} --html", "explain {} --run --html", "export {} -o"]


with_links = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


@with_links
@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("target", ["model.py", "model", "link.py"])
def test_no_spelling_of_the_source_is_overwritten(tapec, tmp_path, command, target):
    (tmp_path / "link.py").symlink_to("model.py")
    (tmp_path / "hard.py").hardlink_to("model.py")
    (tmp_path / "here").symlink_to(".")
    for name in ["./model.py", "link.py", "hard.py", "here/model.py", "absent/../model.py"]:
        status, out, err = tapec(f"{command.format(f'{target}:loss *make_args()')} {name}")
        assert (status, out) == (2, "")
        assert "would overwrite" in err
        assert (tmp_path / "model.py").read_text() == (tmp_path / "hard.py").read_text() == MODEL


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("name", ["front.py", "model.py", "gain.txt", "x.npy"])
def test_nor_is_anything_else_that_is_read(tapec, tmp_path, command, name):
    np.save("x.npy", np.ones(2))
    (tmp_path / "gain.txt").write_text("2.0")
    (tmp_path / "away").mkdir()
    (tmp_path / "front.py").write_text(
        "import os, numpy\nfrom model import loss\ngain = float(numpy.loadtxt('gain.txt'))\n"
        "os.chdir('away')\n"
    )
    before = (tmp_path / name).read_bytes()
    status, _, err = tapec(command.format("front.py:loss np.load('../x.npy') gain") + f" {name}")
    assert status == 2
    assert "would overwrite" in err
    assert (tmp_path / name).read_bytes() == before


@with_links
@pytest.mark.parametrize("command", WRITERS)
def test_an_earlier_output_is_replaced_whole_or_not_at_all(tapec, tmp_path, monkeypatch, command):
    def full(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = tmp_path / "earlier"
    earlier.write_text("earlier")
    earlier.chmod(0o640)
    (tmp_path / "link").symlink_to("earlier")
    line = command.format("model.py:loss *make_args()") + " link"
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copymode", full)
        assert tapec(line)[::2] == (
            2,
            "loading\ntapec: error: cannot write link: No space left on device\n",
        )
    assert earlier.read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))
    assert tapec(line)[0] == 0
    assert "loss" in earlier.read_text()
    assert earlier.stat().st_mode & 0o777 == 0o640


def test_the_methods_keep_their_source_too(tmp_path):
    (source := tmp_path / "model.py").write_text(MODEL)
    gradient = runpy.run_path(str(source))["decorated"]
    for write in gradient.export, gradient.explain().write_html:
        with pytest.raises(ValueError, match="would overwrite"):
            write(source)
    assert source.read_text() == MODEL


def test_check(tapec):
    assert tapec("check model.py:loss *make_args() --wrt x,gain")[0] == 0
    status, out, _ = tapec("check model.py:halved 3.0")
    assert status == 1
    assert "finite difference" in out


def test_cache(tapec, tmp_path):
    def run(line):
        command = [sys.executable, "-m", "tapec", *line.split()]
        environment = os.environ | {"TAPEC_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run(
            command, capture_output=True, text=True, check=True, env=environment
        ).stdout

    run("explain model.py:loss *make_args() --run")
    assert "KiB" in run("cache")
    assert run("cache clear").startswith("Removed")
    assert run("cache list").startswith("0 entries")


def test_a_cache_that_is_turned_off_is_no_fault(tapec, monkeypatch):
    monkeypatch.setenv("TAPEC_CACHE_DIR", os.devnull)
    assert tapec("cache")[:2] == (0, "The cache is turned off, by TAPEC_CACHE_DIR.\n")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required"),
        ("show model.py", 2, "expected FILE.py:FUNCTION"),
        ("show absent.py:loss", 2, "no file absent.py"),
        ("show model.py:los", 2, "its functions are: make_args, loss"),
        ("show model.py:loss --wrt y", 2, "the parameters are x, gain"),
        ("show model.py:loss 1.0", 2, "missing a required argument: 'gain'"),
        ("show model.py:loss 1.0+ 2", 2, "cannot read"),
        ("show model.py:loss --colour", 2, "unrecognized"),
        ("check model.py:loss", 2, "needs example arguments"),
        ("export model.py:decorated -o absent/made.py", 2, "cannot write absent/made.py"),
        ("export model.py:decorated -o model.py", 2, "would overwrite"),
        ("show model.py:evaluated", 3, "`eval`"),
        ("export model.py:evaluated", 3, 'model.py", line 21'),
        ("show model.py:loss nothing 2.0", 4, "NameError"),
    ],
)
def test_failure(tapec, line, status, message):
    found, out, err = tapec(line)
    assert (found, out) == (status, "")
    assert message in err
