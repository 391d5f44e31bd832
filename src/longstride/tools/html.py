"""A web page as Markdown, without what surrounds its content."""

import re
import warnings
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import ATX, MarkdownConverter

_NOT_CONTENT = (
    "script, style, noscript, template, svg, iframe, nav, select, button, title, body > footer, "
    "[hidden], [aria-hidden=true], [role=navigation], [role=contentinfo], a.headerlink"
)
_CONVERTER = MarkdownConverter(
    heading_style=ATX, bullets="-", escape_asterisks=False, escape_underscores=False, table_infer_header=True
)
warnings.filterwarnings("ignore", category=UnusualUsageWarning)


def as_markdown(content: bytes, url: str, encoding: str | None) -> str:
    page = BeautifulSoup(content, "html.parser", from_encoding=encoding)
    title = page.title.get_text(" ", strip=True) if page.title else ""
    for element in page.select(_NOT_CONTENT):
        element.decompose()
    main = page.select("main, [role=main]")
    body = main[0] if len(main) == 1 and main[0].get_text(strip=True) else page
    for image in body.find_all("img"):
        image.replace_with(f"[image: {alt}]" if (alt := image.get("alt")) else "")
    for link in body.find_all("a"):
        _resolve(link, url)
    try:
        text = _CONVERTER.convert_soup(body)
    except RecursionError:  # thousands of tags that were never closed
        text = body.get_text("\n")
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()
    return f"# {title}\n\n{text}" if title and not re.search(r"(?m)^# ", text) else text


def _resolve(link: Tag, url: str) -> None:
    """A link that `read` cannot follow to another page costs tokens and gives nothing."""
    target, link.attrs = str(link.get("href", "")), {}
    with suppress(ValueError):
        whole = urljoin(url, target)
        if whole.startswith(("http://", "https://")) and whole.partition("#")[0] != url.partition("#")[0]:
            link["href"] = whole
