import xml.dom.minidom
from types import ModuleType

import numpy as np
import pytest

from benchmarks import report, run, scaling
from benchmarks.packages import run as packages
from benchmarks.processes import workload, workload_names


def row(group, tapec, jax):
    seconds = {"numpy": 1.0, "tapec": tapec, "jax": jax}
    return {"group": group, "seconds": seconds, "failures": {}, "ratio": jax / tapec}


RESULTS = {
    "setup": {"numpy": "2.0"},
    "rows": {
        "quick": row("loops", 1e-6, 8e-6),
        "slow": row("large", 4e-3, 2e-3),
        "broken": {"group": "large", "seconds": {}, "failures": {"tapec": "no"}, "ratio": None},
    },
}


def test_the_summary_owns_up_to_missing_rows():
    summary = report.summary(RESULTS)
    assert "overall | 2.00 (2 of 3 rows) |" in summary
    assert "the worst row (slow) | 0.500 |" in summary


def test_only_the_marked_parts_of_a_page_change():
    page = "a\n<!-- steady -->\nold\n<!-- /steady -->\nb\n<!-- scaling -->old<!-- /scaling -->"
    filled = report.filled(page, RESULTS)
    assert filled.startswith("a\n") and "\nb\n" in filled and "old" not in filled
    assert "| broken | large | - | FAILED |" in filled and "Not measured" in filled
    assert report.filled(filled, RESULTS) == filled


def test_the_docs_have_a_place_for_every_table():
    page = report.PAGE.read_text("utf-8")
    assert all(f"<!-- {mark} -->" in page for mark in report.SECTIONS)


def test_bars_start_at_one_and_grow_with_the_logarithm():
    paths = xml.dom.minidom.parseString(report.chart(RESULTS)).getElementsByTagName("path")
    bars = [
        p.getAttribute("d")[1:].replace("H", " ").split()
        for p in paths
        if p.hasAttribute("stroke-width")
    ]
    quick, slow = (float(end) - float(start) for start, _, end in bars)
    assert slow < 0 and quick == pytest.approx(-3 * slow)


def test_a_wrong_result_fails_the_check():
    run.check([np.ones(2)], [np.ones(2) + 1e-9], "a peer")
    for wrong in (np.ones(2) + 1e-7, np.ones(3), np.full(2, np.nan)):
        with pytest.raises(ValueError, match="disagrees with a peer"):
            run.check([wrong], [np.ones(2)], "a peer")


@pytest.mark.parametrize("name", workload_names())
def test_every_workload_can_be_enlarged(name):
    work = workload(name)
    args = work["make_args"]()
    positions, power = scaling.GROWING[name]
    larger = scaling.enlarged(name, args, 2)
    assert all(
        (len(larger[i]) / len(args[i])) ** power == pytest.approx(2, 0.01) for i in positions
    )
    assert np.isfinite(work["loss"](*larger))


def test_a_gradient_is_cheap_only_if_it_beats_forward_differences():
    rows = {
        "quick": {"parameters": 3, "outcome": "right", "ratio": 2.0, "longest": 1.0},
        "level": {"parameters": 7, "outcome": "right", "ratio": 8.0, "longest": 1.0},
        "opaque": {"parameters": 9, "outcome": "refused"},
    }
    text = report.packages({"packages": {"auto": rows}})
    assert "| auto | 2 | 1 | 0 | 0 | 1 | 4.00 |" in text
    assert "| quick | 3 | **2.00** |" in text and "| level | 7 | 8.00 |" in text
    assert "| opaque | 9 | refused | - |" in text


def test_a_package_is_judged_by_its_value_and_its_gradient():
    program = ModuleType("cubes")
    vars(program).update(loss=lambda x: np.sum(x**3), WRT=(0,))
    x = np.array([1.0, 2.0])
    assert packages.is_right(program, (x,), (9.0, (3 * x**2,)))
    assert not packages.is_right(program, (x,), (9.0, (3.001 * x**2,)))
    assert not packages.is_right(program, (x,), (9.001, (3 * x**2,)))
