"""The manual's links resolve, and the README links to every page."""

import re
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent.resolve()
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "graphs/README.md", ROOT / "components/README.md"])


def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def list_links(page):
    """Return the (file, anchor) of each project-relative link or image in `page`."""
    inline_tokens = (child for token in parse_tokens(page) for child in token.children or ())
    urls = (urlsplit(url) for token in inline_tokens if (url := token.attrGet("href") or token.attrGet("src")))
    return [((page.parent / (url.path or page.name)).resolve(), url.fragment) for url in urls if not url.scheme]


def list_anchors(page):
    """Return the heading anchors of `page`, generated with GitHub's rules."""
    page_tokens = parse_tokens(page)
    titles = (page_tokens[index + 1].content for index, token in enumerate(page_tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_no_link_is_broken(page):
    assert not [
        (target_path, anchor)
        for target_path, anchor in list_links(page)
        if not target_path.exists() or (anchor and anchor not in list_anchors(target_path))
    ]


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {target_path for target_path, _ in list_links(ROOT / "README.md")}


def test_documented_layers_match_the_import_contract():
    layer_table = re.search(r"## Layers.*?\n\n(\|.*?)\n\n", (ROOT / "docs/architecture.md").read_text("utf-8"), re.S)[1]
    documented_layers = [set(re.findall(r"`(\w+)`", row.split("|")[1])) for row in layer_table.splitlines()[2:]]
    contract, *_ = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"]
    assert documented_layers == [set(layer.split(" | ")) - {"__main__"} for layer in contract["layers"]]
