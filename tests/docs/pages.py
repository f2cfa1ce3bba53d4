"""The manual's pages, and the code that they show."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
README = ROOT / "README.md"
NEEDS_A_GPU = "needs a GPU"


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def steps(page):
    """In order: ("python", a whole block, ""), or ("sh", one command, its comment)."""
    for block in (token for token in tokens(page) if token.type == "fence"):
        if block.info == "python":
            yield "python", block.content, ""
        elif block.info == "sh":
            for line in block.content.replace("\\\n", " ").splitlines():
                command, _, comment = line.partition(" # ")
                yield "sh", command.strip(), comment
