"""A real SLURM cluster of two hosts that are made of namespaces. It uses no cgroup."""

import os
import sys
from pathlib import Path

from support.hosts import two_hosts
from support.lab import eventually
from support.system import program

KILL_WAIT = 12  # seconds from SIGTERM to SIGKILL
_CONFIG = """\
ClusterName=test
SlurmctldHost=node-a
SlurmUser=root
AuthInfo=socket=/mnt/munge,cred_expire=10
StateSaveLocation=/mnt
SlurmdSpoolDir=/mnt/slurmd
SlurmctldPidFile=/mnt/slurmctld.pid
SlurmdPidFile=/mnt/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait={kill_wait}
NodeName=node-a,node-b CPUs=16
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Cluster:
    def __init__(self, lab):
        self.lab, self.hosts = lab, two_hosts(lab)
        (config := lab.root / "slurm.conf").write_text(_CONFIG.format(kill_wait=KILL_WAIT))
        (key := lab.root / "munge.key").write_bytes(os.urandom(64))
        key.chmod(0o600)
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        self._env = {"SLURM_CONF": config, "PATH": path, "CABOOSE_LOGDIR": None}
        files = ["--socket=/mnt/munge", "--pid-file=/mnt/munge.pid", "--seed-file=/mnt/munge.seed"]
        for host in self.hosts:
            (host.disk / "tmp").mkdir()
            host.spawn(["mount", "--bind", host.disk / "tmp", "/var/tmp"]).finish()
            munge = host.spawn([program("munged"), "--foreground", "--force", f"--key-file={key}", *files])
            eventually(lambda munge=munge: "Created" in munge.said)
        self.hosts[0].spawn([program("slurmctld"), "-D"], self._env)
        for host in self.hosts:
            host.spawn([program("slurmd"), "-D"], self._env)
        eventually(lambda: self.run("sinfo", "--noheader", "--format=%D %T") == "2 idle")

    def run(self, name, *arguments, **env):
        return self.hosts[0].spawn([program(name), *arguments], self._env | env).finish().output.strip()

    def submit(self, *arguments, **env):
        return Job(self, self.run("sbatch", "--parsable", "--open-mode=append", *arguments, **env))

    def left_on_nodes(self, job):
        return [each for host in self.hosts for each in host.disk.glob(f"tmp/caboose-*/slurm-{job.id}")]


class Job:
    def __init__(self, cluster, job_id):
        self._cluster, self.id = cluster, job_id

    @property
    def output(self):
        path = self._cluster.lab.root / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def hear(self, word, times):
        def heard():
            assert self.output.split().count(word) >= times, self.output
            return True

        eventually(heard)

    def field(self, name):
        shown = self._cluster.run("scontrol", "--oneliner", "show", "job", self.id)
        return shown.split(f" {name}=")[1].split()[0]

    def finish(self, state):
        def ended():
            assert self.field("JobState") == state, self.output
            return True

        eventually(ended, timeout=150)
        return self
