"""Workers for a scratch project, each with a home of its own; and a goal that meets one fault after another."""

import os
import re
import signal
import threading
from collections import defaultdict

from crew import Crew, makes, todo
from scratch import Project, eventually, processes_with

from longstride.testing import say, shell

FAULTS = ("kill", "pause", "temporal", "postgres", "store", "push")


class Machine(Project):
    """It has the team's services, and nothing of the user's."""

    def __init__(self, user, name):
        self.folder, self.model, self.name, self._processes = user.folder / name, user.model, name, []
        self.preloaded = ()
        self.root, self.home, self.state = (self.folder / it for it in ("cwd", "home", "state"))
        for folder in (self.root, self.home):
            folder.mkdir(parents=True)
        self.env = user.env | {"HOME": str(self.home), "STRIDE_HOME": str(self.state)}

    def work(self, temporal, *flags):
        wrapper = ("sh", "-c", 'exec "$@" 2>>"$0"', self.folder / "log")
        (self.folder / "log").touch()
        self.process = self.start("worker", "--temporal", temporal, "--name", self.name, *flags, wrapper=wrapper)
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    def send(self, number):
        os.kill(self.process.pid, number)


class Fleet(Crew):
    def __init__(self, project, services, *, s3=False):
        super().__init__(project)
        self.services, self.temporal, self.machines = services, services.temporal(), []
        project.env |= services.journal() | {"STRIDE_BLOBS": f"file://{project.folder}/blobs"}
        if s3:
            project.env |= services.blobs()
            self.store = services.relay(project.env["AWS_ENDPOINT_URL_S3"])
            project.env["AWS_ENDPOINT_URL_S3"] = self.store.url
        self.remote = project.folder / "remote.git"
        project.git("init", "-q", "--bare", "-b", "main", self.remote)
        self.flags = ("--temporal", self.temporal, "--remote", self.remote)

    def machine(self):
        self.machines.append(Machine(self.project, f"w{len(self.machines) + 1}"))
        return self.machines[-1]

    def worker(self, *flags):
        return self.machine().work(self.temporal, *flags)

    def close(self):
        for machine in self.machines:
            machine.close()
        for machine in (it for it in self.machines if (it.folder / "log").exists()):
            print(f"--- {machine.name}\n{machine.log}")
            assert "Traceback" not in machine.log

    def last_to_say(self, words):
        """Among the workers that live."""
        said = [(line[:19], it) for it in self.machines if it.alive for line in it.log.splitlines() if words in line]
        return max(said, key=lambda it: it[0])[1]

    def there(self, *args):
        return self.project.git("--git-dir", self.remote, *args, cwd=self.remote)

    def events(self, kind):
        import psycopg

        with psycopg.connect(self.project.env["STRIDE_JOURNAL"]) as db:
            return [
                body
                for (body,) in db.execute(
                    "SELECT body::json FROM longstride.events WHERE type = %s ORDER BY at", [kind]
                )
            ]


class Ordeal:
    """Each todo needs the one before it and adds one line to a file. Some meet a fault on their way."""

    def __init__(self, fleet, names):
        self.fleet, self.names, self.asked = fleet, names, defaultdict(list)
        self._reached, self._passed = defaultdict(threading.Event), defaultdict(threading.Event)
        self._nap = f"sleep 600.{os.getpid()}"
        fleet.project.model.answer(self._answer)
        todos = [todo(name, *names[max(n - 1, 0) : n], check="grep -q . *.txt") for n, name in enumerate(names)]
        fleet.new(*todos, checks=[f"test -f {names[-1]}.txt"])

    def run(self, lost_after):
        fleet = self.fleet
        for _ in range(3):
            fleet.worker()
        runner = fleet.start(*fleet.flags, "--lost-after", lost_after)
        for name in (it for it in self.names if it in FAULTS):
            while not self._reached[name].wait(0.1):
                assert runner.poll() is None, runner.communicate()
            getattr(self, f"_{name}")()
        result = fleet.project.finish(runner).result
        assert result["outcome"] == "verified", result["reason"]
        files = fleet.there("ls-tree", "--name-only", result["branch"]).split()
        assert {it for it in files if it.endswith(".txt")} == {f"{name}.txt" for name in self.names}
        assert [fleet.there("show", f"{result['branch']}:{it}.txt").strip() for it in self.names] == self.names
        assert re.findall(r"Todo: (\w+)", fleet.there("log", "--reverse", result["branch"])) == self.names
        assert [it["todo"] for it in fleet.events("landed")] == self.names
        assert len({it["session"] for it in fleet.events("claimed")}) == len(self.names)
        assert fleet.project.stride("audit").code == 0
        return result

    def _answer(self, request):
        name = re.findall(r"TASK-(\w+)\.", request.text)[-1]
        self.asked[name].append(request)
        if not request.turn:
            return makes(name)
        if name in FAULTS and not self._reached[name].is_set():
            self._reached[name].set()
            if name == "kill":
                return shell(f"echo half > half.txt; {self._nap}")
            assert self._passed[name].wait(120)
            return shell("echo late > late.txt") if name == "pause" else say("Done.")
        return say("Done.")

    def _kill(self):
        eventually(lambda: len(processes_with(self._nap)) > 0)
        self.fleet.last_to_say("kill begins").send(signal.SIGKILL)
        self.fleet.worker()

    def _pause(self):
        (late := self.fleet.last_to_say("pause begins")).send(signal.SIGSTOP)
        self._passed["pause"].set()
        eventually(lambda: any(it["todo"] == "pause" for it in self.fleet.events("landed")))
        late.send(signal.SIGCONT)

    def _temporal(self):
        self.fleet.services.kill("temporal")
        self._passed["temporal"].set()
        self.fleet.services.start("temporal")

    def _postgres(self):
        """A trigger holds the commit of the landing until the server is dead."""
        import psycopg

        with psycopg.connect(self.fleet.project.env["STRIDE_JOURNAL"], autocommit=True) as db:
            db.execute(_STALL)
            self._passed["postgres"].set()
            eventually(lambda: db.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount)
        self.fleet.services.kill("postgres")
        self.fleet.services.start("postgres")

    def _store(self):
        self.fleet.store.cut()
        self._passed["store"].set()
        eventually(lambda: self.fleet.store.refused > 1)
        self.fleet.store.mend()

    def _push(self):
        """The remote has the commit, and holds its pusher back."""
        hook = self.fleet.remote / "hooks/post-receive"
        hook.write_text(
            '#!/bin/sh\ngrep -q refs/stride/ || exit 0\ntouch pushed; while [ -e "$0" ]; do sleep 0.05; done\n'
        )
        hook.chmod(0o755)
        self._passed["push"].set()
        eventually((self.fleet.remote / "pushed").exists)
        self.fleet.last_to_say("leads it").send(signal.SIGKILL)
        hook.unlink()


_STALL = """
CREATE TABLE public.stalled AS SELECT pg_postmaster_start_time() AS server;
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_sleep(60) FROM public.stalled WHERE server = pg_postmaster_start_time();
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON longstride.events DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.type = 'landed') EXECUTE FUNCTION stall();
"""
