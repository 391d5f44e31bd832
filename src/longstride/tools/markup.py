"""A web page as Markdown, without what surrounds its content.

It is run as a program, and imports nothing of ours: some markup takes hours to parse, and a thread cannot be ended.
"""

import re
import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import ATX, MarkdownConverter

_NOT_CONTENT = (
    "script, style, noscript, template, svg, iframe, nav, select, title, body > footer, "
    "[hidden]:not([role=tabpanel]), [aria-hidden=true], [role=navigation], [role=contentinfo]"
)
_CONVERTER = MarkdownConverter(
    heading_style=ATX, bullets="-", escape_asterisks=False, escape_underscores=False, table_infer_header=True
)


def as_markdown(content: bytes, url: str, encoding: str | None) -> str:
    # A browser takes `<![` for the start of a comment, where this parser may give up.
    page = BeautifulSoup(re.sub(rb"<!\[(?!CDATA\[)", b"<! [", content), "html.parser", from_encoding=encoding)
    title = page.title.get_text(" ", strip=True) if page.title else ""
    for element in page.select(_NOT_CONTENT):
        element.decompose()
    main = page.select("main, [role=main]")
    body = main[0] if len(main) == 1 and main[0].get_text(strip=True) else page
    for image in body.find_all("img"):
        image.replace_with(f"[image: {alt}]" if (alt := image.get("alt")) else "")
    linked = {url.partition("#")[0]}
    for link in body.find_all("a"):
        _resolve(link, url, linked)
    try:
        text = _CONVERTER.convert_soup(body)
    except RecursionError:  # thousands of tags that were never closed
        text = body.get_text("\n")
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()
    return f"# {title}\n\n{text}" if title and not re.search(r"(?m)^# ", text) else text


def _resolve(link: Tag, url: str, linked: set[str]) -> None:
    """Each other page's address is given once. The rest would cost tokens and tell nothing."""
    target, link.attrs = str(link.get("href", "")), {}
    if link.string in ("#", "§", "¶"):
        link.clear()
        return
    with suppress(ValueError):
        page = (whole := urljoin(url, target)).partition("#")[0]
        if whole.startswith(("http://", "https://")) and page not in linked:
            link["href"] = whole
            linked.add(page)


if __name__ == "__main__":
    sys.stdout.buffer.write(
        as_markdown(sys.stdin.buffer.read(), sys.argv[1], sys.argv[2] or None).encode(errors="replace")
    )
