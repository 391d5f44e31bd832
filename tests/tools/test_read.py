import os
import struct
import zlib

from scratch import needs

from longstride.testing import call, shell


def png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0\0")) + chunk(b"IEND", b"")


def reads(project, *arguments):
    project.run(*(call("read", **one) for one in arguments))
    return [project.told(n + 1) for n in range(len(arguments))]


def test_windows_of_a_long_file_say_how_to_go_on(project):
    project.write({"long.txt": "".join(f"第{n}行\n" for n in range(1, 100_001))})
    start, middle, end, beyond = reads(
        project,
        {"path": "long.txt"},
        {"path": "long.txt", "offset": "70000", "limit": 2, "tail": None},
        {"path": "long.txt", "tail": 1},
        {"path": "long.txt", "offset": 200_000},
    )
    assert start.endswith("2000\t第2000行\n[cut] Go on with offset=2001.")
    assert middle == "[ok] long.txt, lines 70000-70001 of 100000\n70000\t第70000行\n70001\t第70001行"
    assert end.endswith("of 100000\n100000\t第100000行")
    assert beyond == "[failed] long.txt has only 100,000 lines."


def test_odd_files_are_bounded_and_explained(project):
    project.write(
        {"wide": "x" * 30_000_000, "blob": b"\0\1\2", "empty": "", "saved": b"\xef\xbb\xbfa\r\nb\xe9\x0c\r\n"}
    )
    os.mkfifo(project.root / "pipe")
    (project.root / "loop").symlink_to("loop")
    names = ("wide", "blob", "empty", "saved", "pipe", "loop", "calk.py", ".", "/dev/zero", "a\0b")
    wide, blob, empty, saved, pipe, loop, typo, folder, device, nul = reads(project, *({"path": it} for it in names))
    assert len(wide) < 5000 and "[cut]" in wide
    assert "not UTF-8 text" in blob and empty == "[ok] empty is empty"
    assert saved.endswith("\n1\ta\n2\tb\ufffd\x0c")
    assert "not a regular file" in pipe and loop.startswith("[failed]") and nul.startswith("[failed]")
    assert "the nearest is `calc.py`" in typo
    assert "\ncalc.py\n" in folder and "\ntests/\n" in folder
    assert device.startswith("[not run]")


def test_an_image_goes_only_to_a_model_known_to_take_it_and_the_journal_keeps_it(project):
    project.write({"dot.png": png(), "fake.png": png()[:20] + b"\0 not really"})
    project.run(call("read", path="dot.png") + call("read", path="fake.png"))
    assert "base64" not in project.model.requests[-1].text and "left out" in project.told()
    project.resume("--model", "anthropic/claude-sonnet-4-6", "--base-url", project.model.origin, "--message", "Look")
    assert project.model.requests[-1].path.endswith("/chat/completions")  # no key, so it was refused
    project.env["ANTHROPIC_API_KEY"] = "made-up-key"
    project.resume("--model", "anthropic/claude-sonnet-4-6", "--base-url", project.model.origin, "--message", "Look")
    assert project.model.requests[-1].text.count('"base64"') == 1


def test_credentials_and_our_own_process_are_out_of_reach(project):
    project.write({".ssh/id_ed25519": "PRIVATE"}, under=project.home)
    project.env["OPENAI_API_KEY"] = "abcdefgh"
    (project.root / "innocent").symlink_to(project.home / ".ssh/id_ed25519")
    names = ("~/.ssh/id_ed25519", "innocent", "/proc/self/environ", str(project.state / "journal/journal.db"))
    assert all(told.startswith("[not run]") for told in reads(project, *({"path": name} for name in names)))


def test_the_tools_and_the_shell_share_one_temporary_folder(project):
    needs("bubblewrap")
    project.run(
        shell("echo from-shell > /tmp/note.txt"),
        call("read", path="/tmp/note.txt"),
        call("write", path="/tmp/stride-test-reply.txt", content="from-tool"),
        shell("cat /tmp/stride-test-reply.txt"),
        flags=("--sandbox", "bubblewrap"),
    )
    assert "from-shell" in project.told(2) and "from-tool" in project.told(4)
    assert not os.path.exists("/tmp/stride-test-reply.txt")
