import pytest
from policy.servers import stored

from longstride.testing import call, shell

TOKEN = "tok-4f9a1c77e2b04d58"


def get(*urls, **arguments):
    return shell("; ".join(f"curl -sS -m 20 {url}" for url in urls), **arguments)


def audited(project):
    return [f"{row['verdict']} {row['what']}" for row in project.stride("audit", "--json").json["decisions"]]


def test_with_no_grant_nothing_is_reached_and_the_model_learns_how_to_ask(project, backend, serve):
    site = serve("127.0.0.2")
    project.run(get(site.url))
    assert not site.seen
    assert "[sandbox]" in project.told()


def test_a_granted_host_is_reached_and_no_other(project, backend, serve):
    plain, secure, other = serve("127.0.0.2"), serve("127.0.0.3", names=["127.0.0.3"]), serve("127.0.0.4")
    other_port = serve("127.0.0.3")
    project.run(
        get(f"-d body '{plain.url}/a?b=c'", secure.url),
        get(other.url, other_port.url),
        get(f"--noproxy '*' {plain.url}/direct"),
        flags=["--allow-host", plain.host, "--allow-host", secure.name],
    )
    assert "hellobodyhello" in project.told(1)
    assert (plain.paths, secure.paths, other.paths, other_port.paths) == (["/a?b=c"], ["/"], [], [])
    assert "Proxy-Authorization" not in plain.seen[0][1]
    assert f"It denied {other.name}" in project.told(2) and other_port.name in project.told(2)
    assert "`hosts`" in project.told(2)
    assert audited(project)[1:] == [
        f"allowed {plain.name} (granted; at 127.0.0.2)",
        f"allowed {secure.name} (granted; at 127.0.0.3)",
        f"refused {other.name} (it is not an allowed host)",
        f"refused {other_port.name} (it is not an allowed host)",
    ]


def test_a_wildcard_covers_names_below_it_through_the_users_own_proxy(project, serve):
    site = serve("127.0.0.2", names=["api.example.test"])
    upstream = serve("127.0.0.3", tunnels_to=site)
    project.env |= dict.fromkeys(["https_proxy", "HTTP_PROXY"], f"http://me:pass%40word@{upstream.name}")
    project.run(
        get(
            "https://api.example.test/x", "http://www.example.test/y", "https://example.test", "https://notexample.test"
        ),
        shell("env"),
        flags=["--allow-host", "*.Example.test"],
    )
    assert upstream.paths == ["api.example.test:443", "http://www.example.test/y"]
    assert {headers["Proxy-Authorization"] for _, headers in upstream.seen} == {"Basic bWU6cGFzc0B3b3Jk"}
    assert site.paths == ["/x"]
    assert upstream.name not in project.told()


def test_a_name_that_resolves_to_an_internal_address_is_refused(project, serve):
    site = serve("127.0.0.2")
    # To the policy `127.2` is a name. The resolver makes 127.0.0.2 of it, with no DNS.
    fetch = shell(f"python -c \"import urllib.request as r; r.urlopen('http://127.2:{site.port}')\"")
    project.run(fetch, flags=["--allow-host", "127.2"])
    assert not site.seen
    assert "resolves to the internal address 127.0.0.2" in project.told()
    project.run(fetch, flags=["--allow-host", "127.2", "--allow-host", site.name])
    assert site.seen


def test_a_host_allowed_once_lasts_for_that_command(project, serve):
    site = serve("127.0.0.2")
    asked = project.run(
        shell(f"read; curl -sS {site.url}/first", hosts=[site.name], wait=0),
        call("job", id=1, action="input", text="go"),
        call("job", id=1, action="wait"),
        get(f"{site.url}/second"),
        get(f"{site.url}/third", hosts=[site.name]),
    )
    assert (asked.outcome, site.paths) == ("waiting", [])
    assert site.name in project.stride("inbox", "--json").json[0]["question"]
    assert project.answer("allow").outcome == "waiting"
    assert project.answer("deny", "not now").outcome == "unverified"
    assert site.paths == ["/first"]
    assert "not now" in project.told()


def test_a_host_allowed_for_the_session_is_not_the_next_sessions(project, serve):
    site = serve("127.0.0.2")
    project.run(get(site.url, hosts=[site.url]), get(site.url), get(site.url, hosts=[site.name]))
    assert project.answer("session").outcome == "unverified"
    assert project.run(get(site.url), get(site.url, hosts=[site.name])).outcome == "waiting"
    assert len(site.seen) == 3


def test_a_host_allowed_always_lasts_until_revoked_even_in_mid_session(project, serve):
    site = serve("127.0.0.2")
    project.run(get(f"{site.url}/first", hosts=[site.name]))
    project.answer("always")

    def revoke(_):
        [grant] = project.stride("grants", "--json").json
        project.stride("grants", "--revoke", grant["id"])
        return shell(f"source proxy.sh; curl -sS {site.url}/third")

    project.run(shell(f"curl -sS {site.url}/second; declare -p http_proxy no_proxy > proxy.sh"), revoke)
    assert site.paths == ["/first", "/second"]
    assert audited(project)[-2:] == [f"revoked reach {site.name}", f"refused {site.name} (it is not an allowed host)"]


def test_the_agents_own_server_is_still_reached_when_a_host_is_granted(project, backend):
    start = "python -m http.server 0 --bind 127.0.0.1 > log & until grep -q port log; do sleep 0.05; done"
    project.run(
        shell(start), shell("curl -sS $(grep -o 'http://[0-9.:]*' log)/calc.py"), flags=["--allow-host", "127.0.0.2"]
    )
    assert "return a - b" in project.told()


def test_a_check_has_its_own_hosts(project, serve):
    site = serve("127.0.0.2")
    project.configure(f'checks = [{{command = "curl -fsS {site.url}/check", allow_hosts = ["{site.name}"]}}]')
    assert project.prove(get(f"{site.url}/agent"), check=None).outcome == "verified"
    assert set(site.paths) == {"/check"}


def test_a_lent_secret_reaches_its_host_alone(project, backend, serve):
    owner, other = (serve(host, names=[host]) for host in ("127.0.0.2", "127.0.0.3"))
    project.env |= {"DEPLOY": TOKEN, "DEPLOY_ALIAS": TOKEN}
    bearer = '-H "Authorization: Bearer $DEPLOY"'
    done = project.run(
        get(f"{bearer} {owner.url}", f'-u "me:$DEPLOY_ALIAS" {owner.url}', f"{bearer} {other.url}"),
        shell(f"python -c \"import urllib.request as r; print(r.urlopen('{owner.url}', b'!' * 300000).read()[:6])\""),
        shell("cat /proc/*/environ 2>/dev/null | tr '\\0' '\\n' | grep ^DEPLOY > environ.txt"),
        flags=["--lend", f"DEPLOY={owner.name}", "--allow-host", other.name],
    )
    assert [headers["Authorization"] for _, headers in owner.seen[:2]] == [
        f"Bearer {TOKEN}",
        "Basic bWU6dG9rLTRmOWExYzc3ZTJiMDRkNTg=",
    ]
    assert other.seen[0][1]["Authorization"].startswith("Bearer lent-")
    assert "hello!" in project.told(2)
    assert "DEPLOY=lent-" in project.read("environ.txt")
    assert TOKEN not in project.read("environ.txt") + done.out + done.err
    assert TOKEN.encode() not in stored(project)


def test_a_lent_secret_goes_neither_in_the_clear_nor_to_an_impostor(project, serve):
    plain, impostor = serve("127.0.0.2"), serve("127.0.0.2", names=["127.0.0.2"], trusted=False)
    project.env["DEPLOY"] = TOKEN
    project.run(
        get(*(f'-H "X-Key: $DEPLOY" {site.url}' for site in (plain, impostor))), flags=["--lend", "DEPLOY=127.0.0.2"]
    )
    assert plain.seen[0][1]["X-Key"].startswith("lent-")
    assert not impostor.seen
    assert "did not prove who it is" in project.told()


@pytest.mark.parametrize("flags", [["--lend", "UNSET=127.0.0.2"], ["--lend", "HOME"], ["--allow-host", "a b"]])
def test_a_wrong_grant_starts_nothing(project, model, flags):
    assert project.run(flags=flags).code == 2
    assert not model.requests
