"""Real package managers, against a mirror that the test serves and that the scratch user's own settings name."""

import base64
import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from dataclasses import dataclass

import pytest
from scratch import PYTHON, under

from longstride.policy import hosts
from longstride.testing import shell

pytestmark = pytest.mark.real


def tarball(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def published(name, url):
    """One small package, in the layouts of all three kinds of registry."""
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{name}.py", "")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        sums = {it: base64.urlsafe_b64encode(hashlib.sha256(archive.read(it)).digest()) for it in archive.namelist()}
        rows = "".join(f"{it},sha256={sum.decode().rstrip('=')},\n" for it, sum in sums.items())
        archive.writestr(f"{info}/RECORD", f"{rows}{info}/RECORD,,\n")
    file, manifest = f"{name}-1.0-py3-none-any.whl", {"name": name, "version": "1.0.0"}
    package = tarball({"package/package.json": json.dumps(manifest), "package/index.js": ""})
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    version = manifest | {"dist": {"tarball": f"{url}/download/{name}.tgz", "integrity": integrity}}
    versions = {"versions": {"1.0.0": version}, "dist-tags": {"latest": "1.0.0"}}
    crate = tarball({f"{name}-1.0.0/Cargo.toml": cargo_manifest(name), f"{name}-1.0.0/src/lib.rs": ""})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    return {
        f"/simple/{name}/": f'<!DOCTYPE html><a href="/download/{file}">{file}</a>'.encode(),
        f"/download/{file}": wheel.getvalue(),
        f"/npm/{name}": json.dumps({"name": name, "time": {"1.0.0": "2020-01-01T00:00:00Z"}} | versions).encode(),
        f"/download/{name}.tgz": package,
        "/cargo/config.json": json.dumps({"dl": f"{url}/download/{{crate}}.crate"}).encode(),
        f"/cargo/{name[:2]}/{name[2:4]}/{name}": json.dumps(entry).encode(),
        f"/download/{name}.crate": crate,
    }


def cargo_manifest(name):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'


@dataclass
class Manager:
    files: dict
    add: str
    check: str
    reinstall: str
    set_up: str = "true"


NODE = {"package.json": '{"name": "app", "version": "1.0.0"}'}
MANAGERS = {
    "pip": Manager(
        {},
        f"{PYTHON} -m pip --python .venv/bin/python install",
        ".venv/bin/python -c 'import first, second'",
        f"{PYTHON} -m pip --python .venv/bin/python install --force-reinstall second",
        f"{PYTHON} -m venv --without-pip .venv",
    ),
    "uv": Manager(
        {"pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'},
        "uv add",
        "uv run python -c 'import first, second'",
        "rm -r .venv/lib/*/site-packages/second* && uv sync",
    ),
    "npm": Manager(
        NODE, "npm install", "npm exec -c 'node -r first -r second -e 0'", "rm -r node_modules/second; npm i"
    ),
    "pnpm": Manager(
        NODE, "pnpm add", "pnpm exec node -r first -r second -e 0", "pnpm remove second && pnpm add second"
    ),
    "cargo": Manager(
        {"Cargo.toml": cargo_manifest("app"), "src/lib.rs": ""},
        'f() { cargo add "$1" && cargo fetch; }; f',
        "cargo check && grep -q second Cargo.lock",
        "rm -rf target && cargo check",
    ),
}


@pytest.fixture
def mirror(project, serve):
    # Through a proxy, Node checks an address's certificate against the name `localhost`.
    site = serve("127.0.0.2", names=["127.0.0.2", "localhost"])
    site.files = published("first", site.url) | published("second", site.url)
    bundle = project.env["SSL_CERT_FILE"]
    project.env |= dict.fromkeys(["PIP_CERT", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"], bundle)
    settings = {
        ".config/pip/pip.conf": f"[global]\nindex-url = {site.url}/simple\nextra-index-url =\n"
        "disable-pip-version-check = true\n",
        ".config/uv/uv.toml": f'python-downloads = "never"\n[[index]]\nurl = "{site.url}/simple"\ndefault = true\n',
        ".npmrc": f"registry={site.url}/npm/\ncafile={bundle}\naudit=false\nupdate-notifier=false\nfetch-retries=0\n",
        ".config/pnpm/config.yaml": "updateNotifier: false\nfetchRetries: 0\n",
        ".cargo/config.toml": '[net]\nretry = 0\n[source.crates-io]\nreplace-with = "mirror"\n'
        f'[source.mirror]\nregistry = "sparse+{site.url}/cargo/"\n',
    }
    project.write(settings, under=project.home)
    return site


def manager_in(project, name):
    if name != "pip" and not shutil.which(name):
        pytest.skip(f"{name} is not on PATH")
    project.commit(MANAGERS[name].files | {".gitignore": ".venv\nnode_modules\ntarget\n"})
    project.sh(f"{MANAGERS[name].set_up} && {MANAGERS[name].add} first")
    return MANAGERS[name]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# These are slow. Under Landlock run only the two managers whose caches need more than a variable.
@under("name", bubblewrap=MANAGERS, landlock=["pnpm", "cargo"])
def test_one_grant_lets_the_agent_add_a_dependency(project, backend, mirror, name):
    manager = manager_in(project, name)
    users_own = files_of(project.home)

    assert project.prove(shell(f"{manager.add} second", hosts=["registries"]), check=manager.check).outcome == "waiting"
    assert mirror.name in project.stride("inbox").out
    # Allowed once, so the check has no network.
    assert project.answer("allow").outcome == "verified", project.told(1) + project.told()

    mirror.seen.clear()
    project.run(shell(manager.reinstall), flags=["--allow-host", "registries"])
    assert "exit 0" in project.told()
    assert [path for path in mirror.paths if path.startswith("/download")] == []
    assert files_of(project.home) == users_own
    if name == "pnpm":  # the user's own must still accept node_modules
        project.sh("pnpm remove first")


def test_crates_that_are_only_in_the_users_cache_need_no_network(project, backend, mirror):
    manager_in(project, "cargo")
    mirror.seen.clear()
    assert project.prove(shell("cargo check && rm -r target"), check="cargo check").outcome == "verified"
    assert "exit 0" in project.told(1)
    assert not mirror.seen


def test_the_grant_covers_the_users_mirror_by_name_and_none_that_the_project_names(project, serve):
    own, other = serve("127.0.0.2"), serve("127.0.0.3")
    # To the policy `127.2` is a name, and one that resolves to an internal address, as a company's mirror does.
    project.env |= {
        "PIP_INDEX_URL": f"http://127.2:{own.port}/simple",
        "PIP_CONFIG_FILE": str(project.root / "pip.ini"),
    }
    project.write({".npmrc": f"registry={other.url}", "pip.ini": f"[global]\nindex-url = {other.url}"})
    fetch = "python -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"
    project.run(shell(f"{fetch} $PIP_INDEX_URL; {fetch} {other.url}"), flags=["--allow-host", "registries"])
    assert (own.paths, other.paths) == (["/simple"], [])


def test_mirrors_are_read_from_each_form_of_setting(tmp_path):
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip/pip.conf").write_text(
        "[global]\nextra-index-url =\n  https://me:pw@a.test/simple\n  http://b.test\n# index-url = https://old.test\n"
    )
    (tmp_path / ".npmrc").write_text("@team:registry=https://c.test:8443/\n")
    found = hosts.mirrors(tmp_path / "project", {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)})
    assert [name for name in found if ".test" in name] == ["a.test:443", "b.test:80", "c.test:8443"]
