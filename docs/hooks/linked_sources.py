"""Gives the site a page for each file outside `docs` that the manual links, such as an example."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)\)")


def listing(path):
    code = path.read_text("utf-8")
    return f"# `{path.relative_to(ROOT)}`\n\n````{path.suffix[1:]}\n{code}````\n"


def on_files(files, config):
    pages = files.documentation_pages()
    for name in {name for page in pages for name in LINK_OUT_OF_DOCS.findall(page.content_string)}:
        path = ROOT / name
        sources = sorted(path.glob("*.py")) if path.is_dir() else [path]
        text = "\n".join(map(listing, sources))
        files.append(File.generated(config, f"source/{name}.md", content=text))


def on_page_markdown(markdown, **_):
    return LINK_OUT_OF_DOCS.sub(r"](source/\1.md)", markdown)
