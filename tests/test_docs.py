"""Runs each page's examples, in order and as a script, and holds what the page shows to them.

A `text` block must appear in the output, where `...` stands for anything. A line that ends in a
comment with an error's name must raise it. Each `tapec` command must succeed.
"""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tapec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_RAISING = re.compile(r"^(\S.*)  # (\w+Error)$", re.MULTILINE)
_MUST_RAISE = r"""
try:
    \1
except getattr(tapec, "\2", None) or \2:
    pass
else:
    raise AssertionError("It does not raise \2.")
"""


def blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(arguments, folder):
    environment = os.environ | {"MPLBACKEND": "Agg", "PYTHONUTF8": "1"}
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.replace(f"{folder}{os.sep}", "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path):
    languages = set(re.findall(r"^```(\w+)", page.read_text("utf-8"), re.MULTILINE))
    assert languages <= {"python", "text", "sh"}
    script = "\n\n".join(blocks(page, "python"))
    if "import numba" in script and not importlib.util.find_spec("numba"):
        pytest.skip("needs Numba")
    (tmp_path / "model.py").write_text(_RAISING.sub(_MUST_RAISE, script), "utf-8")
    printed = run(["model.py"], tmp_path)
    for shown in blocks(page, "text"):
        assert re.search(re.escape(shown).replace(r"\.\.\.", ".*"), printed, re.DOTALL), printed
    for command in re.findall(r"^tapec .*", "".join(blocks(page, "sh")), re.MULTILINE):
        # The page's `tapec cache clear` must not empty the cache of the other tests.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TAPEC_CACHE_DIR", str(tmp_path))
            run(["-m", *shlex.split(command, comments=True)], tmp_path)


def test_the_site_builds_and_every_link_leads_somewhere(tmp_path):
    pytest.importorskip("mkdocs")
    run(["-m", "mkdocs", "build", "--site-dir", tmp_path], ROOT)
    reference = (tmp_path / "reference.html").read_text("utf-8")
    names = set(tapec.__all__) - {"__version__", "tf"}
    assert [name for name in names if f'id="tapec.{name}' not in reference] == []
    assert "tapec.hessian" in (tmp_path / "search" / "search_index.json").read_text("utf-8")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_also_lead_somewhere_in_the_repository(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [each for each in targets if not (page.parent / each).exists()] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in tapec.__all__ if f"`{name}" not in text] == ["__version__"]
