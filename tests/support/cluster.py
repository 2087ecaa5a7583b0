"""A real SLURM of two nodes. Each has a host name and a network of its own, and they reach nothing but each other."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

NODES = {"node1": "10.0.0.1", "node2": "10.0.0.2"}
CONFIG = """\
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node[1-2] CPUs=16
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def why_impossible():
    if missing := [name for name in ("slurmctld", "slurmd", "munged", "ip", "nsenter") if not shutil.which(name)]:
        return f"{', '.join(missing)} not installed; as root, `make system` installs them"
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "starting SLURM needs root, and the right to make a network namespace"
    return None


class Cluster:
    def __init__(self, prefix, folder):
        self.prefix = prefix  # runs a command on the first node
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

    def run(self, *words, check=True, **options):
        environment = os.environ | self.env | options.pop("env", {})
        command = [*self.prefix, *map(str, words)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def job(self, number):
        """What scontrol knows of it."""
        return dict(
            field.split("=", 1) for field in self.run("scontrol", "show", "job", number).split() if "=" in field
        )


def until(reached, seconds=120, explain=str):
    end = time.monotonic() + seconds
    while not reached():
        assert time.monotonic() < end, explain()
        time.sleep(0.2)


def _nodes(folder, daemon):
    """For each node, the words that run a command on it."""
    lines = [f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **NODES}.items()]
    (folder / "hosts").write_text("".join(lines))
    with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', str(folder / "hosts")]
    holders = [str(daemon("unshare", "--net", "--uts", "sleep", "infinity").pid) for _ in NODES]
    until(lambda: all(Path(f"/proc/{pid}/comm").read_text() == "sleep\n" for pid in holders))
    enter = [["nsenter", "--net", "--uts", "--target", pid] for pid in holders]
    cable = ["ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", holders[1]]
    subprocess.run([*enter[0], *cable], check=True)
    for words, (name, address) in zip(enter, NODES.items(), strict=True):
        script = f"hostname {name}; ip addr add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up"
        subprocess.run([*words, "sh", "-ec", script], check=True)
    return {name: [*words, *with_hosts] for name, words in zip(NODES, enter, strict=True)}


@contextmanager
def running_cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)  # munged insists on it

        def daemon(*words, env=None):
            log = stack.enter_context((folder / "daemons.log").open("a"))
            process = subprocess.Popen(words, env=env, stdout=log, stderr=log, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        on = _nodes(folder, daemon)
        cluster = Cluster(on["node1"], folder)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # or slurmd looks for a cgroup mount
        (folder / "state").mkdir()
        cluster.run("mungekey", "--create", "--keyfile", folder / "munge.key")
        munge_files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        daemon("munged", "--foreground", f"--socket={folder}/munge.sock", *munge_files)
        until((folder / "munge.sock").exists, explain=(folder / "daemons.log").read_text)
        for node, program in (("node1", "slurmctld"), ("node1", "slurmd"), ("node2", "slurmd")):
            daemon(*on[node], program, "-D", env=os.environ | cluster.env)
        idle = ("sinfo", "--noheader", "--format", "%D %t")
        until(lambda: cluster.run(*idle, check=False) == "2 idle", 40, explain=(folder / "daemons.log").read_text)
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--full", "--signal", "KILL", "--user", "root", check=False)
            until(lambda: not cluster.run("squeue", "--noheader"), 60)


if __name__ == "__main__":  # python tests/support/cluster.py COMMAND ... runs that command with a SLURM to talk to
    with running_cluster() as started:
        status = subprocess.call([*started.prefix, *sys.argv[1:]], env=os.environ | started.env)
    sys.exit(status)
