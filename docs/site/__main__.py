"""Gathers the site's pages in build/manual: the manual, the files that it links, and the API."""

import re
import shutil
from pathlib import Path

from docs.site.api_reference import reference_pages

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "build/manual"
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)\)")


def listing(path):
    code = path.read_text("utf-8")
    return f"# `{path.relative_to(ROOT)}`\n\n````{path.suffix[1:]}\n{code}````\n"


def unescaped(code):
    """In a table, a repository's viewer needs `\\|` for a bar in code. The site would print it."""
    return code[0].replace("\\|", "|")


def pages():
    for page in ROOT.glob("docs/*.md"):
        text = page.read_text("utf-8")
        yield page.name, LINK_OUT_OF_DOCS.sub(r"](source/\1.md)", text)
        for name in LINK_OUT_OF_DOCS.findall(text):
            path = ROOT / name
            sources = sorted(path.glob("*.py")) if path.is_dir() else [path]
            yield f"source/{name}.md", "\n".join(map(listing, sources))
    for module, text in reference_pages().items():
        yield f"api/{module}.md", text


shutil.rmtree(MANUAL, ignore_errors=True)
shutil.copytree(ROOT / "docs/images", MANUAL / "images")
for name, text in pages():
    text = re.sub(r"`[^`\n]+`", unescaped, text)
    (MANUAL / name).parent.mkdir(parents=True, exist_ok=True)
    (MANUAL / name).write_text(text, encoding="utf-8")
