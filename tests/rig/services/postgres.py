import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.rig.processes import free_port, program

PASSWORD = "hunter2"


class Postgres:
    def __init__(self, port):
        self.port = port

    def url(self, role, port=None):
        return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{port or self.port}/postgres"

    def connect(self):
        return psycopg.connect(self.url("admin"), autocommit=True)

    def admin(self, sql):
        with self.connect() as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def postgres_server():
    # Not pytest's folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="pg-") as name:
        folder, programs, user = Path(name), Path(program("postgres")).resolve().parent, {}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            programs = _within_reach(programs, folder)
        how = {"cwd": folder, "env": {"LC_ALL": "C", "TZ": "UTC0"}, **user}
        initdb = "--username=admin --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-sync"
        subprocess.run([programs / "initdb", *initdb.split(), "data"], check=True, **how)
        server = Postgres(free_port())
        options = f"-D data -F -h 127.0.0.1 -p {server.port} --unix_socket_directories="
        command = [programs / "postgres", *options.split(), "--max_prepared_transactions=1"]
        with subprocess.Popen(command, **how) as process:
            try:
                _wait_until_ready(server, process)
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)


def _within_reach(programs, folder):
    """A checkout may be in a folder that only root can enter. Then PostgreSQL is copied."""
    if all(each.stat().st_mode & 0o001 for each in (programs, *programs.parents)):
        return programs
    # conda writes the place of installation into the programs, so the new one is just as long.
    old = os.fsencode(programs.parent)
    new = os.fsencode(folder / "x").ljust(len(old), b"x")
    assert len(new) == len(old), "set TMPDIR to a shorter path"
    copy = Path(os.fsdecode(new))
    for part in ("bin", "lib", "share"):
        shutil.copytree(programs.parent / part, copy / part, symlinks=True)
    for path in (copy / "bin/initdb", copy / "bin/postgres"):
        path.write_bytes(path.read_bytes().replace(old, new))
    subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
    return copy / "bin"


def _wait_until_ready(server, process):
    end = time.monotonic() + 30
    while True:
        with contextlib.suppress(psycopg.OperationalError):
            return server.admin("SELECT")
        assert process.poll() is None and time.monotonic() < end, "PostgreSQL did not start"
        time.sleep(0.05)
