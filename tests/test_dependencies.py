"""llvmlite is asked for exactly where it has a wheel, so that tapec installs everywhere."""

import pytest
from packaging.requirements import Requirement

hatch_build = pytest.importorskip("hatch_build", reason="needs hatchling")
RELEASES = "0.44.0", "0.45.1", "0.49.0", "0.50.0"
NEW, OLD, MUSL = (2, 36), (2, 17), ()


@pytest.mark.parametrize(
    ("system", "machine", "python", "glibc", "expected"),
    [
        ("linux", "x86_64", "3.11", NEW, RELEASES[1:]),
        ("linux", "aarch64", "3.15", NEW, RELEASES[1:]),
        ("linux", "x86_64", "3.14", OLD, RELEASES[1:3]),
        ("linux", "x86_64", "3.15", OLD, None),
        ("linux", "aarch64", "3.12", OLD, None),
        ("linux", "x86_64", "3.12", MUSL, None),
        ("linux", "ppc64le", "3.12", NEW, None),
        ("linux", "x86_64", "3.16", NEW, None),
        ("darwin", "arm64", "3.14", NEW, RELEASES[1:]),
        ("darwin", "x86_64", "3.13", NEW, RELEASES[1:2]),
        ("darwin", "x86_64", "3.14", NEW, None),
        ("win32", "AMD64", "3.14", NEW, RELEASES[1:]),
        ("win32", "ARM64", "3.13", NEW, RELEASES[3:]),
        ("win32", "ARM64", "3.11", NEW, None),
        ("freebsd14", "amd64", "3.12", NEW, None),
    ],
)
def test_each_platform_asks_for_what_exists(system, machine, python, glibc, expected):
    place = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    asked = {
        each.name: tuple(each.specifier.filter(RELEASES))
        for each in map(Requirement, hatch_build.dependencies(glibc, True))
        if not each.marker or each.marker.evaluate(place)
    }
    assert asked.pop("llvmlite", None) == expected
    assert asked.keys() == {"numpy", "gast"}


def test_a_32_bit_python_does_without():
    assert hatch_build.dependencies(NEW, False) == ["numpy>=2.0", "gast>=0.6"]
