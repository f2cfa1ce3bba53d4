import re

import pytest

from tests.architecture.sources import LAYERS, sources
from tests.docs.pages import PAGES, ROOT, tokens


def anchors(page):
    """As GitHub makes them from the headings."""
    parsed = tokens(page)
    titles = (parsed[index + 1] for index, token in enumerate(parsed) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def broken_links(page):
    for token in (child for block in tokens(page) for child in block.children or ()):
        link = token.attrGet("href") or token.attrGet("src")
        if link and "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `--k` flag\n[a](page.md#the---k-flag) [b](#gone) ![c](gone.png)\n```\n# gone\n```")
    assert list(broken_links(page)) == ["#gone", "gone.png"]


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+/[\w.]+|\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not any((ROOT / top / name).exists() for top in ("", *LAYERS))] == []


def test_the_pages_that_the_source_names_exist():
    files = [*sources(*LAYERS, "scripts"), *ROOT.glob("runtime/cpp/include/*/*")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert len(named) > 5 and [page for page in named if not (ROOT / page).is_file()] == []
