import json

import pytest
from policy.servers import stored

from longstride.policy.secrets import Secrets
from longstride.testing import call, say, shell

TOKEN = "tok-4f9a1c77e2b04d58"
DOTENV = (
    '\ufeffFIRST_SECRET=first-value-1\r\nexport API_KEY="second value 2" # why\r\n'
    "DB_PASSWORD='third#value$3'\r\n"
    "DATABASE_URL=postgres://app:fourth%40value4@db/app\r\n"
    'QUOTED_TOKEN="fifth\\"valué\\\\5"\r\n'
    "UNNAMED=a81Kq0zP3mX7vB2nL9wT\r\n"
    "DEBUG=true\r\nDB_USER=postgres\r\nKEY_FILE=keys/server.pem\r\n"
)
PIECES = ["first-value", "second value", "third#value", "fourth", "fifth", "a81Kq0zP3mX7vB2nL9wT"]


def test_secrets_of_a_dotenv_file_reach_neither_the_model_nor_the_journal(project):
    project.write({".env": DOTENV})
    done = project.run(shell("cat .env"), call("read", path=".env"), call("search", pattern="=", path=".env"))
    for request in (1, 2, 3):
        assert "FIRST_SECRET=[secret:FIRST_SECRET]" in project.told(request)
        assert "DB_USER=postgres" in project.told(request) and "keys/server.pem" in project.told(request)
    kept = stored(project).decode(errors="replace") + done.out
    assert [piece for piece in PIECES if piece in kept] == []


def test_dotenv_files_of_packages_and_new_ones_count_too(project):
    project.write({"packages/api/.env.staging": f"TOKEN={TOKEN}", ".env.example": "TOKEN=your-token-here"})
    project.run(shell("cat packages/api/.env.staging .env.example; echo PASSWORD=made-$((6*7))-up | tee .env"))
    assert "[secret:TOKEN]TOKEN=your-token-herePASSWORD=[secret:PASSWORD]" in project.told()


def test_commands_can_use_a_secret_that_nothing_stored_shows(project):
    project.env["SERVICE_TOKEN"] = TOKEN
    project.model.script(shell("seq 9999; echo $SERVICE_TOKEN ${#SERVICE_TOKEN}"), call("check"), say(f"It is {TOKEN}"))
    done = project.stride("run", f"Use {TOKEN}", "--json", "--check", "echo $SERVICE_TOKEN")
    assert "[secret:SERVICE_TOKEN] 20" in project.told(1)
    assert TOKEN.encode() not in stored(project) + done.out.encode()


def test_a_secret_is_masked_when_it_arrives_in_pieces(project):
    project.env["SERVICE_TOKEN"] = TOKEN
    halves = "printf %s ${SERVICE_TOKEN:0:10}; sleep 0.1; echo ${SERVICE_TOKEN:10}"
    project.run(shell(f"{halves}; seq 9999; printf %s ${{SERVICE_TOKEN:0:3}}"), call("read", path="output:1", limit=1))
    assert "9999\ntok" in project.told(1)
    assert "[secret:SERVICE_TOKEN]" in project.told(2)
    assert TOKEN.encode() not in stored(project)


def test_no_part_of_a_secret_is_left_by_a_cut(project):
    project.env["SERVICE_TOKEN"] = TOKEN
    lines = ["x" * (width - 12) + TOKEN + "y" * 20_000 for width in (3000, 4000, 240)]
    project.write({"long.txt": "\n".join(lines)})
    project.run(shell("head -1 long.txt"), call("read", path="long.txt"), call("search", pattern="^x", path="long.txt"))
    assert [TOKEN[:8] in project.told(request) for request in (1, 2, 3)] == [False] * 3


def test_exports_are_masked_also_for_what_became_a_secret_later(project):
    late = 'late"välue-77'
    project.env["SERVICE_TOKEN"] = TOKEN
    project.write({"note.txt": late})
    session = project.run(shell("echo $SERVICE_TOKEN > leak.txt; cat note.txt")).result["session"]
    project.write({".env": f"LATE_SECRET='{late}'"})
    shown, as_json = (project.stride("show", session, *flags) for flags in (["--full"], ["--json"]))
    assert "[secret:LATE_SECRET]" in shown.out and "lue-77" not in shown.out + json.dumps(as_json.json)
    assert "+[secret:SERVICE_TOKEN]" in project.stride("diff").out
    assert f"+{TOKEN}" in project.stride("diff", "--unmasked").out


def test_a_mask_is_never_written_over_its_value(project):
    project.write({".env": f"TOKEN={TOKEN}\n"})
    project.run(call("read", path=".env"), call("write", path=".env", content="TOKEN=[secret:TOKEN]\nA=1\n"))
    assert "is a mask" in project.told()
    assert project.read(".env") == f"TOKEN={TOKEN}\n"


@pytest.mark.parametrize(
    ("environ", "text", "masked"),
    [
        ({"DB_PASSWORD": "PASSWORD"}, "it is PASSWORD", "it is [secret:DB_PASSWORD]"),
        ({"A_KEY": "abc-123", "B_KEY": "abc-123-456"}, "abc-123-456 abc-123", "[secret:B_KEY] [secret:A_KEY]"),
        ({"KEY": "-----BEGIN-----\nMIIEvQ1\n-----END-----"}, "-----BEGIN----- MIIEvQ1", "-----BEGIN----- [secret:KEY]"),
        ({"PASSWORD": "postgres", "MAX_TOKENS": "100000"}, "postgres 100000", "postgres 100000"),
    ],
)
def test_masking_twice_is_masking_once(environ, text, masked):
    secrets = Secrets(environ, [])
    assert secrets.mask(secrets.mask(text)) == masked
    assert secrets.mask_bytes(b"\xff" + text.encode()) == b"\xff" + masked.encode()
