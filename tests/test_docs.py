"""Every code block of the README and the manual runs, and prints what the page says it prints.

A page's `python` blocks share one namespace; one that starts with `# file: NAME` is also saved.
Each line of an `sh` block must succeed. A `text` block right after either is an excerpt of its
output, with `...` for anything. `make` and `pip` lines are left to `.ci/run`, which runs them.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_public_api import MODULES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$(?:\n\n?```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)


def run_python(code, namespace, number):
    saved = re.match(r"# file: (\S+)", code)
    path = Path(saved[1] if saved else f"block_{number}.py").absolute()
    path.write_text(code, encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, str(path), "exec", dont_inherit=True), namespace)
    return output.getvalue()


def run_shell(code):
    programs = {"python": [sys.executable], "catlass-py": [sys.executable, "-m", "catlass_py"]}
    output = ""
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words and words[0] not in ("make", "pip"):
            command = programs[words[0]] + words[1:]
            done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            output += done.stdout + done.stderr
    return output


def missing_lines(excerpt, output):
    def pattern(line):
        return ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))

    return [line for line in excerpt.splitlines() if not re.search(pattern(line), output)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if page.name in ("torch.md", "tutorial.md"):
        pytest.importorskip("torch")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTHONUTF8", "1")
    manual = type(sys)("manual")
    monkeypatch.setitem(sys.modules, "manual", manual)
    for name in re.findall(r"^# file: (\w+)\.py$", page.read_text("utf-8"), re.MULTILINE):
        monkeypatch.delitem(sys.modules, name, raising=False)  # Another test's, of the same name.
    for number, (language, code, excerpt) in enumerate(BLOCK.findall(page.read_text("utf-8"))):
        assert language in ("python", "sh"), f"This block would not run:\n{code}"
        output = run_shell(code) if language == "sh" else run_python(code, vars(manual), number)
        assert not missing_lines(excerpt, output), output


def test_a_wrong_excerpt_is_noticed():
    assert missing_lines("a ... c\nb 2", "a  b c\nb 3") == ["b 2"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "contents", [ROOT / "README.md", ROOT / "docs/index.md"], ids=lambda page: page.name
)
def test_the_tables_of_contents_list_every_page(contents):
    listed = {contents.name, *re.findall(r"([\w-]+\.md)[)#]", contents.read_text("utf-8"))}
    assert [page.name for page in PAGES[1:] if page.name not in listed] == []


def test_the_site_s_navigation_lists_every_page_and_public_module():
    listed = re.findall(r"[\w./-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))
    expected = [page.name for page in PAGES[1:]] + [f"api/{module}.md" for module in MODULES]
    assert sorted(listed) == sorted(expected)
