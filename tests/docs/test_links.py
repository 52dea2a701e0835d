"""The pages link to files and headings that exist, and the README leads to all of them."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from places import ROOT

README, DOCS = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
SOURCE = re.compile(r"(gpuvec|tests|scripts|analysis|scenarios|energy/kernels)/[\w./-]*")
each_page = pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def spans(page):
    return [span for block in blocks(page) for span in block.children or []]


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for before, block in zip(blocks(page), blocks(page)[1:], strict=False):
        if before.type == "heading_open":
            text = "".join(span.content for span in block.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def links(page):
    """The relative ones: as written, the file and the anchor."""
    for span in spans(page):
        if (link := span.attrGet("href") or span.attrGet("src")) and not urlsplit(link).scheme:
            path, _, anchor = unquote(link).partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_resolve(page):
    assert not [
        link
        for link, target, anchor in links(page)
        if not (target.is_relative_to(ROOT) and target.exists())
        or (anchor and anchor not in anchors(target))
    ]


@each_page
def test_the_source_files_that_it_names_exist(page):
    named = {span.content for span in spans(page) if span.type == "code_inline"}
    named = {name.removesuffix("NAME.py") for name in named}  # a file that the reader will add
    assert not [name for name in named if SOURCE.fullmatch(name) and not (ROOT / name).exists()]


def test_the_readme_lists_every_page():
    assert not set(DOCS) - {target for _, target, _ in links(README)}
