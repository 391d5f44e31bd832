"""Small PDFs, notebooks and archives, built for the tests."""

import io
import json
import struct
import tarfile
import zipfile
import zlib

SLOW_PAGE = b"BT /F 9 Tf " + b"(a) Tj " * 300_000


def pdf(*pages, padding=0):
    """A page is its text; or its raw content, as bytes; or `None` for a scan."""

    def stream(fields, data):
        packed = zlib.compress(data)
        return b"<< %s /Filter /FlateDecode /Length %d >>\nstream\n%s\nendstream" % (fields, len(packed), packed)

    kids = b" ".join(b"%d 0 R" % (5 + 2 * n) for n in range(len(pages)))
    image = b"/Subtype /Image /Width 64 /Height 64 /ColorSpace /DeviceGray /BitsPerComponent 8"
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages)),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
        stream(image, bytes(range(64)) * 64),
    ]
    for page in pages:
        uses = b"/XObject << /I 4 0 R >>" if page is None else b"/Font << /F 3 0 R >>"
        fields = b"/Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Resources << %s >>" % uses
        objects.append(b"<< %s /Contents %d 0 R >>" % (fields, len(objects) + 2))
        if isinstance(page, str):
            page = b"BT /F 10 Tf 12 TL 50 750 Td %s ET" % "".join(f"({it}) ' " for it in page.split("\n")).encode()
        objects.append(stream(b"", page or b"/I Do"))
    objects.append(b"<%s>" % (b"0" * padding))
    content, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    end = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (size, len(content))
    return content + b"xref\n0 %d\n" % size + table + end


def png():
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(b"\0\0"), b"IEND")
    framed = (struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def cell(source, *outputs, kind="code"):
    ran = {"execution_count": 7, "outputs": outputs} if kind == "code" else {}
    return {"cell_type": kind, "metadata": {"source": "elsewhere"}, **ran, "source": source.splitlines(keepends=True)}


def notebook(*cells):
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"


def zipped(members):
    with zipfile.ZipFile(made := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return made.getvalue()


def tarred(members, compression=""):
    """A member's content is bytes, or the text that it is a link to."""
    with tarfile.open(fileobj=(made := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.size = len(content)
            archive.addfile(info, None if info.issym() else io.BytesIO(content))
    return made.getvalue()
