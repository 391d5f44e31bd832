"""Remembering an approved command by its prefix. Nothing here is run."""

import pytest

from longstride.policy.shell import grant_prefix, matches_prefix


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        ("git push -u origin main", "git push"),
        ("docker compose up -d", "docker compose"),
        ("npm test -- --watch=false", "npm test"),
        ("npm run build", "npm run build"),
        ("gh pr create --title 'A b'", "gh pr create"),
        ("make deploy -j4", "make deploy"),
        ("cargo test parser", "cargo test"),
        ("pytest -q tests", "pytest"),
        ("uv run pytest -q", "uv run pytest"),
    ],
)
def test_a_command_is_remembered_by_its_program_and_verb(text, prefix):
    assert grant_prefix(text) == tuple(prefix.split())
    assert matches_prefix(text, prefix.split())


@pytest.mark.parametrize(
    "text",
    [
        *("bash deploy.sh", "python3.12 -m pytest", "node app.js", "env pytest", "sudo make install", "xargs ls"),
        *("rm old", "curl localhost", "cat notes", "./deploy.sh", "uv run python a.py", "uv run --with a pytest"),
        *("git", "git -c a.b=c push", "git config a.b", "git push --force", "docker run image", "npm exec a", "make"),
        *("git push; ls", "git push > log", "A=1 git push", "git push $REMOTE", ""),
    ],
)
def test_no_prefix_is_offered_that_would_grant_everything(text):
    assert grant_prefix(text) is None


@pytest.mark.parametrize("text", ["git push", "git  'push' origin fix/a", "git push --tags origin HEAD:main"])
def test_a_prefix_covers_ordinary_arguments(text):
    assert matches_prefix(text, ("git", "push"))


@pytest.mark.parametrize(
    "rest",
    [
        *("--force", "-uf origin", "--force-with-lease", "--forc", "origin +main", "origin :main", "-d origin a"),
        *("--delete origin a", "--mirror", "--prune", "--receive-pack=tool", "--exec tool", "--repo=other"),
        *("'ext::tool'", "./other", "http://localhost/other", "&& ls", "$(ls)", "origin *", "| cat"),
    ],
)
def test_a_prefix_does_not_cover_a_widened_push(rest):
    assert not matches_prefix(f"git push {rest}", ("git", "push"))


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        ("git pull", "git push"),
        ("git push", ""),
        ("git fetch --upload-pack=tool", "git fetch"),
        ("git branch -D feature", "git branch"),
        ("docker compose run app sh", "docker compose"),
        ("docker compose down -v", "docker compose"),
        ("npm test --script-shell=tool", "npm test"),
        ("go test -exec tool ./...", "go test"),
        ("cargo test --config a=b", "cargo test"),
        ("make test SHELL=tool", "make test"),
        ("make test deploy", "make test"),
        ("bash -c ls", "bash"),
    ],
)
def test_a_prefix_does_not_cover_another_command(text, prefix):
    assert not matches_prefix(text, prefix.split())
