"""The manual: its generated pages match the code, and its relative links resolve."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import edge
from docs.generate_reference import DOCS_DIRECTORY, PAGE_RENDERERS, PYTHON_API
from tests.support.commands import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(DOCS_DIRECTORY.rglob("*.md"))]


def parse_page(page: Path):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def list_anchors(page: Path) -> list[str]:
    """Return the anchors of the page's headings, as GitHub derives them."""
    tokens = parse_page(page)
    anchors = []
    counts = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
            counts[slug] += 1
    return anchors


def find_broken_links(page: Path) -> list[str]:
    """Return the page's relative links and images whose file or anchor does not exist."""
    inline_tokens = [child for token in parse_page(page) for child in token.children or []]
    broken_links = []
    for link in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline_tokens)):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("relative_path", PAGE_RENDERERS)
def test_generated_page_matches_code(relative_path):
    expected = PAGE_RENDERERS[relative_path]()

    assert (DOCS_DIRECTORY / relative_path).read_text("utf-8") == expected, "The page is stale. Run `make docs`."


@pytest.mark.parametrize("name", edge.__all__)
def test_python_reference_covers_exported_name(name):
    assert f"edge.{name}" in PYTHON_API


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_page_has_no_broken_links(page):
    assert find_broken_links(page) == []


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("[text](other.md#the-edge-run-daemon)", []),
        ("[text](other.md#limits-1)", []),
        ("[text](https://example.com/missing.md)", []),
        ("`[text](missing.md)`", []),
        ("[text](missing.md)", ["missing.md"]),
        ("![text](missing.png)", ["missing.png"]),
        ("[text](#missing)", ["#missing"]),
        ("[text](other.md#comment)", ["other.md#comment"]),
        ("| Heading |\n|---|\n| [text](missing.md) |", ["missing.md"]),
    ],
)
def test_find_broken_links_reports_missing_files_and_anchors(tmp_path, markdown, expected):
    (tmp_path / "other.md").write_text("# The `edge run` daemon\n## Limits\n## Limits\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(markdown)

    assert find_broken_links(page) == expected
