"""Which bytes can be shown to a model as an image."""

import zlib

LARGEST_IMAGE = 3_750_000  # five million bytes in base64, which is the strictest provider's limit


def image_type(content: bytes) -> str | None:
    """By both ends, since a provider refuses the whole request over a file that only starts like an image."""
    if len(content) > LARGEST_IMAGE:
        return None
    if content.startswith(b"\x89PNG\r\n\x1a\n") and content.endswith(b"IEND\xaeB`\x82") and b"IDAT" in content:
        return "image/png" if zlib.crc32(content[12:29]).to_bytes(4, "big") == content[29:33] else None
    if content.startswith(b"\xff\xd8\xff") and b"\xff\xda" in content and content.rstrip(b"\0\n").endswith(b"\xff\xd9"):
        return "image/jpeg"
    if content.startswith((b"GIF87a", b"GIF89a")) and content.endswith(b"\0;"):
        return "image/gif"
    if content[:4] + content[8:15] == b"RIFFWEBPVP8" and int.from_bytes(content[4:8], "little") + 8 == len(content):
        return "image/webp"
    return None
