"""A throwaway Slurm cluster on one machine, with made-up nodes, GPUs and users. It needs root.

slurmdbd cannot be told to listen on one address, so everything runs in a network namespace that
has only loopback. A mount namespace gives it a list of users without changing the machine's.
"""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

NODES, GPUS = 8, 4
USERS = ("u1", "u2", "u3", "u4", "u5")
PROGRAMS = ("munged", "mariadbd", "slurmdbd", "slurmctld", "slurmd", "sbatch", "ip", "ss")

SLURM_CONF = """\
ClusterName=pool
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={home}/munge.socket
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={home}/munge.socket
AccountingStorageTRES=gres/gpu
StateSaveLocation={home}/state
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmdSpoolDir={home}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/backfill
GresTypes=gpu
"""
SLURMDBD_CONF = """\
DbdHost=localhost
AuthInfo=socket={home}/munge.socket
PidFile={home}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
"""


def wait_until(done: Callable[[], object], what: str, seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(1)


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Cluster:
    """Runs commands in the namespaces of the process `holder`."""

    def __init__(self, home: Path, holder: int, logs: Path, stack: ExitStack) -> None:
        self.home, self.holder, self.logs, self.stack = home, holder, logs, stack
        self.daemons: list[int] = []
        self.enter = ["nsenter", f"--target={holder}", "--net", "--mount", f"--wd={home}"]
        self.environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(home),
            "TMPDIR": str(home),  # a database that starts deletes the others' temporary tables
            "SLURM_CONF": str(home / "slurm.conf"),
            "MYSQL_UNIX_PORT": str(home / "mariadb.socket"),
        }

    def run(self, *command: object, check: bool = True) -> str:
        words = [str(word) for word in command]
        done = subprocess.run(
            [*self.enter, *words], env=self.environment, capture_output=True, text=True
        )
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(words)}: {done.stderr}{done.stdout}")
        return done.stdout

    def manage(self, words: str) -> None:
        self.run("sacctmgr", "--immediate", *words.split())

    def wait_for_jobs(self, seconds: float = 1200) -> None:
        wait_until(lambda: not self.run("squeue", "--noheader"), "the jobs to end", seconds)

    def spawn(self, name: str, *command: str) -> None:
        # In a session of its own, Ctrl-C leaves it running until the jobs have been cancelled.
        with (self.logs / f"{name}.log").open("w") as log:
            daemon = subprocess.Popen(
                [*self.enter, *command],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.stack.callback(stop, daemon)
        self.daemons.append(daemon.pid)

    def isolate(self) -> None:
        wait_until(lambda: self.namespace(self.holder) != self.namespace(os.getpid()), "unshare")
        wait_until(lambda: Path(f"/proc/{self.holder}/comm").read_text() == "cat\n", "unshare")
        self.run("ip", "link", "set", "lo", "up")
        # Slurm's name look-ups fail on a machine whose only address is 127.0.0.1.
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        users = [f"{name}:x:{70001 + n}:65534::/:/bin/sh\n" for n, name in enumerate(USERS)]
        files = {
            "passwd": Path("/etc/passwd").read_text() + "".join(users),
            "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n",
        }
        for name, text in files.items():
            (self.home / name).write_text(text)
            self.run("mount", "--no-mtab", "--bind", self.home / name, f"/etc/{name}")

    @staticmethod
    def namespace(process: int) -> Path:
        return Path(f"/proc/{process}/ns/net").readlink()

    def check_isolation(self) -> None:
        """Fails unless loopback is all that the daemons have, and records where they listen."""
        links = [line.split()[0] for line in self.run("ip", "-br", "link", "ls", "up").splitlines()]
        inside = {self.namespace(daemon) for daemon in self.daemons} == {
            self.namespace(self.holder)
        }
        outside = subprocess.check_output(["ss", "-ltunp"], text=True)
        if links != ["lo"] or not inside or any(f"pid={pid}," in outside for pid in self.daemons):
            raise RuntimeError(f"the cluster is not confined to loopback; it has {links}")
        (self.logs / "listeners.txt").write_text(self.run("ss", "-ltunp"))

    def configure(self, settings: Mapping[str, object], nodes: int) -> None:
        home, host = self.home, socket.gethostname().partition(".")[0]
        lines = [f"{key}={value}" for key, value in settings.items()]
        # Slurm prefers nodes of low weight, which makes its placement `first_fit`.
        lines += [
            f"NodeName=n{node} NodeHostname={host} NodeAddr=127.0.0.1 Port={7000 + node} "
            f"Weight={node + 1} CPUs={GPUS} RealMemory=32768 Gres=gpu:a100:{GPUS}"
            for node in range(nodes)
        ]
        lines.append("PartitionName=all Nodes=ALL Default=YES TRESBillingWeights=GRES/gpu=1000")
        files = {
            "slurm.conf": SLURM_CONF.format(home=home, host=host) + "\n".join(lines) + "\n",
            "slurmdbd.conf": SLURMDBD_CONF.format(home=home),
            "gres.conf": f"Name=gpu Type=a100 File={home}/gpu[0-{GPUS - 1}]\n",
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",  # v2 would ask systemd for a scope
        }
        for name, text in (files | {f"gpu{gpu}": "" for gpu in range(GPUS)}).items():
            (home / name).write_text(text)
        (home / "slurmdbd.conf").chmod(0o600)
        shutil.copy(home / "slurm.conf", self.logs)

    def start_accounting(self) -> None:
        home = self.home
        self.run("mungekey", f"--keyfile={home}/munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.spawn("munged", "munged", "--foreground", f"--socket={home}/munge.socket", *files)
        database = ["--no-defaults", f"--datadir={home}/database", "--innodb-log-file-size=8M"]
        self.run("mariadb-install-db", *database, "--skip-test-db")
        self.spawn("mariadbd", "mariadbd", *database, "--user=root", "--skip-networking")
        wait_until((home / "mariadb.socket").exists, "mariadbd")
        self.spawn("slurmdbd", "slurmdbd", "-D")
        wait_until(lambda: self.run("sacctmgr", "-n", "list", "qos", check=False), "slurmdbd")
        self.manage("add cluster pool")

    def start_scheduling(self, nodes: int) -> None:
        self.spawn("slurmctld", "slurmctld", "-D")
        for node in range(nodes):
            self.spawn(f"n{node}", "slurmd", "-D", "-N", f"n{node}")
        idle = ["idle"] * nodes
        wait_until(lambda: self.run("sinfo", "-hNo%T", check=False).split() == idle, "the nodes")
        self.stack.callback(self.cancel_jobs)

    def cancel_jobs(self) -> None:
        """A job's slurmstepd would outlive the daemons."""
        self.run("scancel", "--partition=all", check=False)
        self.wait_for_jobs(90)


@contextmanager
def slurm_cluster(
    logs: Path, settings: Mapping[str, object], accounts: list[str], nodes: int = NODES
) -> Iterator[Cluster]:
    """Starts a cluster with these lines of slurm.conf and sacctmgr, and a slurmd for each node."""
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        raise SystemExit("run this as root, with slurm-wlm, slurmdbd, mariadb-server and iproute2")
    logs.mkdir(parents=True)
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory(prefix="slurm-")))
        home.chmod(0o755)  # for the made-up users' jobs
        unshare = ["unshare", "--net", "--mount", "cat"]
        holder = subprocess.Popen(unshare, stdin=subprocess.PIPE, start_new_session=True)
        cluster = Cluster(home, stack.enter_context(holder).pid, logs, stack)
        cluster.isolate()
        cluster.configure(settings, nodes)
        cluster.start_accounting()
        for words in accounts:
            cluster.manage(words)
        cluster.start_scheduling(nodes)
        cluster.check_isolation()
        yield cluster
