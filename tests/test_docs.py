"""Runs each page's Python, in order and as a script, and holds the pages to the product."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tapec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(page, folder):
    script = folder / "page.py"
    script.write_text("\n\n".join(blocks(page, "python")))
    environment = {**os.environ, "MPLBACKEND": "Agg"}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [each for each in PAGES[1:] if blocks(each, "python")], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path):
    run(page, tmp_path)


def test_the_readme_shows_the_real_adjoint(tmp_path):
    assert run(PAGES[0], tmp_path).strip() == blocks(PAGES[0], "text")[0].strip()


def test_the_architecture_shows_the_real_ir(tmp_path):
    page = ROOT / "docs" / "architecture.md"
    printed = run(page, tmp_path)
    assert [each in printed for each in blocks(page, "text")] == [True] * 4


def test_the_page_on_speed_shows_the_real_warning(tmp_path):
    page = ROOT / "docs" / "speed.md"
    assert blocks(page, "text")[0] in run(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [each for each in targets if not (page.parent / each).exists()] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in tapec.__all__ if f"`{name}" not in text] == ["__version__"]
