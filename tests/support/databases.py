"""Real database servers, each a child process on a free loopback port, with a database `shop`."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from glob import glob
from pathlib import Path

import psycopg2
import pymysql

from tests.support.redis_servers import free_port

PASSWORD = "s3cret-of-the-follower"


def program(name, *places):
    found = shutil.which(name, path=os.pathsep.join([*places, os.environ["PATH"], "/usr/sbin"]))
    assert found, f"{name} is not installed. See the end of docs/database.md."
    return os.path.realpath(found)


class Server:
    """`url` is for the user `seawall`, who has only the rights that the manual asks for."""

    def __init__(self, *options):
        self.options, self.port, self.process = options, free_port(), None
        self.directory = Path(tempfile.mkdtemp(prefix="seawall-database-"))
        self.data = self.directory / "data"
        self.url = f"{self.scheme}://seawall:{PASSWORD}@127.0.0.1:{self.port}/shop"
        self._as_user = {}
        if os.geteuid() == 0:  # neither server runs as root
            user = pwd.getpwnam("nobody")
            os.chown(self.directory, user.pw_uid, user.pw_gid)
            self._as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            assert self._spawn(self._initializer()).wait() == 0, self._log()
            self.start()
            self.reset()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self):
        self.process = self._spawn([*self._command(), *self.options])
        while self.process.poll() is None:
            with suppress(self.Error):
                return self.connect(self.first_database).close()
            time.sleep(0.05)
        raise RuntimeError(self._log())

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.crash_signal)
            self.process.wait()

    def run(self, *statements, database="shop"):
        """Runs them as the administrator in one session, and gives the last one's rows."""
        with closing(self.connect(database)) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def _spawn(self, command):
        with (self.directory / "log").open("a") as log:
            return subprocess.Popen(
                list(map(str, command)), cwd=self.directory, stdout=log, stderr=log, **self._as_user
            )

    def _log(self):
        return (self.directory / "log").read_text()[-3000:]


class Postgres(Server):
    scheme, first_database, Error = "postgresql", "postgres", psycopg2.Error
    crash_signal = signal.SIGQUIT  # ends every backend at once, with no checkpoint

    def connect(self, database="shop"):
        connection = psycopg2.connect(host="127.0.0.1", port=self.port, user="admin", dbname=database)
        connection.autocommit = True
        return connection

    def reset(self):
        self.run(
            "drop database if exists shop with (force)",
            "drop role if exists seawall",
            f"create role seawall login replication password '{PASSWORD}'",
            "create database shop",
            database="postgres",
        )

    def allow(self, *tables):
        names = ", ".join(tables)
        self.run(f"grant select on {names} to seawall", f"create publication seawall for table {names}")

    def series(self, first, last):
        return f"generate_series({first}, {last}) as numbers(seq)"

    def _initializer(self):
        self._bin = Path(program("initdb", *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True))).parent
        (self.directory / "hba").write_text("host all admin all trust\nhost all all all scram-sha-256\n")
        return [
            self._bin / "initdb",
            "-D",
            self.data,
            "-U",
            "admin",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]

    def _command(self):
        with (self.data / "postgresql.conf").open("a") as file:
            file.write("wal_level = logical\nfsync = off\nunix_socket_directories = ''\n")
        hba = f"hba_file={self.directory / 'hba'}"
        return [self._bin / "postgres", "-D", self.data, "-h", "127.0.0.1", "-p", self.port, "-c", hba]


class Mariadb(Server):
    scheme, first_database, Error = "mysql", "mysql", pymysql.Error
    crash_signal = signal.SIGKILL

    def connect(self, database="shop"):
        socket = str(self.directory / "socket")
        return pymysql.connect(
            unix_socket=socket, user="root", database=database, autocommit=True, ssl_disabled=True
        )

    def reset(self):
        self.run(
            "drop database if exists shop",
            "drop user if exists seawall",
            "create database shop character set utf8mb4",
            f"create user seawall identified by '{PASSWORD}'",
            "grant replication slave, replication client on *.* to seawall",
            database="mysql",
        )

    def allow(self, *tables):
        self.run(*(f"grant select on {table} to seawall" for table in tables))

    def series(self, first, last):
        return f"seq_{first}_to_{last}"

    def _initializer(self):
        self._server = program("mariadbd")
        plain = ("--auth-root-authentication-method=normal", "--skip-test-db", "--innodb-flush-method=nosync")
        return [program("mariadb-install-db"), "--no-defaults", f"--datadir={self.data}", *plain]

    def _command(self):
        return [
            *(self._server, "--no-defaults", f"--datadir={self.data}", f"--socket={self.directory}/socket"),
            *(f"--port={self.port}", "--bind-address=127.0.0.1", "--server-id=1", "--log-bin=binlog"),
            *("--binlog-row-metadata=FULL", "--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"),
            *self._own_options(),
        ]

    def _own_options(self):
        return ["--binlog-format=ROW"]


class Mysql(Mariadb):
    def series(self, first, last):
        digits = "(values " + ", ".join(f"row({digit})" for digit in range(10)) + ")"
        places = range(len(str(last - first)))
        total = " + ".join(f"d{place}.column_0 * {10**place}" for place in places)
        tables = ", ".join(f"{digits} d{place}" for place in places)
        return f"(select {first} + {total} as seq from {tables} having seq <= {last}) numbers"

    def _initializer(self):
        # Debian's `mysqld` is MariaDB.
        self._server = program("mysqld", os.environ.get("MYSQL_BIN", f"{sys.prefix}/mysql/bin"))
        return [self._server, "--no-defaults", f"--datadir={self.data}", "--initialize-insecure"]

    def _own_options(self):
        return ["--mysqlx=OFF"]


SERVERS = {"postgres": Postgres, "mariadb": Mariadb, "mysql": Mysql}
