"""Has MkDocs take in the README, the changelog and the examples, which lie outside docs/."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
# From the repository's links to the site's.
_LINKS = {
    r"\]\(docs/": "](",
    r"\]\(CHANGELOG\.md": "](changelog.md",
    r"\]\(LICENSE\)": "](LICENSE.txt)",
    r"\]\(examples\)": "](examples/index.md)",
    r"\]\((?:\.\./)?((?:\.\./)?examples/\w+)\.py\)": r"](\1.md)",
}


def on_files(files: Files, config: Any) -> Files:
    copies = {"index.md": "README.md", "changelog.md": "CHANGELOG.md", "LICENSE.txt": "LICENSE"}
    pages = {name: (ROOT / source).read_text("utf-8") for name, source in copies.items()}
    pages["examples/index.md"] = "# Examples\n\n"
    for path in sorted(ROOT.glob("examples/*.py")):
        text = path.read_text("utf-8")
        pages[f"examples/{path.stem}.md"] = f"# {path.name}\n\n```python\n{text}```\n"
        summary = text.partition("\n")[0].strip('"')
        pages["examples/index.md"] += f"- [{path.name}]({path.stem}.md): {summary}\n"
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, **context: Any) -> str:
    for pattern, replacement in _LINKS.items():
        markdown = re.sub(pattern, replacement, markdown)
    return markdown
