"""The guided set-up, and the keys that it stores. The keyring is a stand-in that keeps its keys in a scratch file."""

import stat

import pytest
from terminal import ENTER, ESCAPE, Terminal, ctrl

from longstride.errors import UsageError
from longstride.models import keystore
from longstride.testing import raw, say, shell

KEY = "sk-scratch-0123456789"
KEYRING = """
import os, pathlib
import keyring.backend

class Scratch(keyring.backend.KeyringBackend):
    priority = 1
    def _file(self, service, name): return pathlib.Path(os.environ["HOME"], f"{service}-{name}.key")
    def set_password(self, service, name, key): self._file(service, name).write_text(key)
    def get_password(self, service, name): return self._file(service, name).read_text()
    def delete_password(self, service, name): self._file(service, name).unlink()
"""


@pytest.fixture
def newcomer(project):
    del project.env["STRIDE_MODEL"], project.env["STRIDE_BASE_URL"]
    project.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    return project


def test_with_no_model_the_app_sets_one_up_and_headless_runs_find_it(newcomer, model):
    newcomer.configure(
        '\ufeff# Mine.\r\nKey-Command = "false"\r\nretries = 0\r\n\r\n[[checks]]\r\ncommand = "true"\r\n'
    )
    model.answer(lambda it: say("Hello.") if KEY in it.headers["authorization"] else raw({"error": "bad key"}, 401))
    with Terminal(newcomer, "Greet me") as app:
        app.shows("none yet", "Which provider?")
        app.enter("compat")
        app.enter(model.base_url)
        app.shows("Your key for compatible")
        app.press("wrong-key-12345")
        app.until(lambda: app.draft == "•" * 15)
        app.press(ENTER)
        app.enter("my-model")
        app.shows("bad key", "The server's address")
        assert not keystore.listed(newcomer.env)
        app.press(ENTER)
        app.shows("Enter keeps the last one")
        app.paste(f" {KEY}\n")
        app.press(ENTER, ENTER)
        app.shows("compatible/my-model answers", "❯ Greet me", "Hello.", "Say what to do")
        app.press(ctrl("r"))
        app.shows("Earlier messages")
        app.press(ESCAPE)
        app.shows("Say what to do")
        app.quit()
        assert KEY.encode() not in app.raw and b"wrong-key" not in app.raw
    file, config = newcomer.state / "keys/keys.json", (newcomer.state / "config.toml").read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and KEY not in config
    assert "# Mine." in config and '# Key-Command = "false"' in config

    newcomer.write({"leak.txt": KEY})
    assert newcomer.run(shell(f"cat leak.txt; wc -c {file}")).code == 0
    assert KEY in model.requests[-1].headers["authorization"] and model.requests[-1].body["model"] == "my-model"
    assert "[secret:" in newcomer.told() and "No such file" in newcomer.told() and KEY not in model.requests[-1].text


def test_a_missing_key_is_asked_for_and_goes_to_the_keyring(newcomer, model):
    newcomer.write({"scratch_keyring.py": KEYRING}, newcomer.home)
    newcomer.env |= {"PYTHON_KEYRING_BACKEND": "scratch_keyring.Scratch", "PYTHONPATH": str(newcomer.home)}
    newcomer.env["ANTHROPIC_BASE_URL"] = model.origin
    with Terminal(newcomer, "-m", "anthropic/some") as app:
        app.shows("Your key for anthropic")
        app.enter(KEY)
        app.shows("the system keyring")
        assert keystore.listed(newcomer.env) == {"anthropic": None}

        newcomer.env["PYTHONPROFILEIMPORTTIME"] = "1"
        assert "its key is stored" in newcomer.run().out and model.requests[-1].headers["x-api-key"] == KEY
        newcomer.env["ANTHROPIC_API_KEY"] = "from-the-environment"
        assert " keyring\n" not in newcomer.run().err and model.requests[-1].headers["x-api-key"] != KEY

        app.enter("/logout anthropic")
        app.shows("no longer stored")
        assert not keystore.listed(newcomer.env) and not list(newcomer.home.glob("*.key"))


def test_a_damaged_key_file_is_named(project):
    project.write({"keys/keys.json": "{"}, project.state)
    with pytest.raises(UsageError, match=r"keys\.json is damaged"):
        keystore.load("openai", project.env)
