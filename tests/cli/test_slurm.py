"""scripts/slurm-sweep.sh on a real Slurm of one node, which the test starts on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from databases import problems, query, stored_trials
from processes import wait_for

from conftest import ROOT

SCRIPT = ROOT / "scripts" / "slurm-sweep.sh"
SUITE = "batch: [1, 2, 3]\nkv_len: [64, 128]\nheads: 4\nkv_format: [bf16, fp8]\nkernels: bmm\n"
PATH = os.environ["PATH"] + ":/usr/sbin"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node NodeHostname={host} NodeAddr={address} CPUs=3
PartitionName=all Nodes=node Default=YES
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def call(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, **options)


def state_of(job):
    return call("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job).stdout.strip()


@pytest.fixture(scope="module")
def slurm():
    if not all(shutil.which(name, path=PATH) for name in ["munged", "slurmctld", "slurmd", "sbatch"]):
        pytest.skip("Slurm is not installed")
    host = socket.gethostname()
    address = socket.gethostbyname(host)  # where the daemons listen
    if not address.startswith("127."):
        pytest.skip("this machine's name is no loopback address")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(
                host=host.split(".")[0],
                address=address,
                ports=[free_port(), free_port()],
                user=getpass.getuser(),
                folder=folder,
            )
        )
        # Nothing of a cluster that this machine may belong to must reach these commands.
        for variable in [name for name in os.environ if name.startswith(("SLURM", "SBATCH", "SQUEUE"))]:
            patch.delenv(variable)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", PATH)
        patch.setenv("OMP_NUM_THREADS", "1")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ["key", "pid", "seed", "log"]]
        daemons = [
            subprocess.Popen(["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files])
        ]
        try:
            wait_for((folder / "munge.socket").exists)
            daemons.append(subprocess.Popen(["slurmctld", "-D"]))
            wait_for(lambda: call("scontrol", "ping").returncode == 0)
            daemons.append(subprocess.Popen(["slurmd", "-D", "-N", "node"]))
            wait_for(lambda: call("sinfo", "--noheader", "--format=%T").stdout.strip() == "idle")
            yield
            call("scancel", "--partition=all")
            wait_for(lambda: not call("squeue", "--noheader").stdout)
        finally:
            for daemon in reversed(daemons):
                daemon.kill()
                daemon.wait()


def submit(tool, suite, *words):
    options = ["--shapes", tool.write(suite), "--gpus=0", "--program", tool.program]
    return call(SCRIPT, *options, *words, cwd=tool.folder)


@pytest.mark.usefixtures("slurm")
def test_three_shards_cover_what_one_sweep_does(tool):
    label = "it's $HOME; *"
    result = submit(tool, SUITE, "--shards", 3, "--db", "100%a/all.db", "--wait", "--", "--label", label)
    assert result.returncode == 0, result.stderr
    merged = tool.folder / "100%a" / "all.db"
    tool.tune(SUITE)
    assert problems(merged) == problems(tool.database)
    assert stored_trials(merged) == tool.count("timings") == 4 * 12
    assert query(merged, "SELECT DISTINCT label FROM routes") == [(label,)]
    assert "shard 2/3 has 4" in (tool.folder / "100%a" / "all.db.shards" / "2-of-3.log").read_text()


@pytest.mark.usefixtures("slurm")
def test_a_requeued_shard_resumes_and_a_cancelled_one_is_named(tool):
    # Shard 0 gets the larger problem. It measures bmm there, and is then caught in a kernel that hangs.
    suite = "batch: [1, 2]\nkv_len: 64\nheads: 4\nkernels: [bmm, bad_hang]"
    result = submit(
        tool, suite, "--shards", 2, "--sbatch=--hold", "--", "--plugin", tool.plugin, "--timeout", "4s"
    )
    array, merge = result.stdout.split()
    call("scancel", f"{array}_1")
    call("scontrol", "release", f"{array}_0")
    shard = tool.folder / "results" / "mla.db.shards" / "0-of-2.db"
    wait_for(lambda: stored_trials(shard) == 1)
    assert call("scontrol", "requeue", f"{array}_0").returncode == 0
    wait_for(lambda: state_of(merge) == "FAILED")

    assert tool.query("SELECT run, round, status FROM timings ORDER BY run, round") == [
        (1, 0, "ok"),
        (2, 0, "timed_out"),
        *[(2, later, "ok") for later in [1, 2, 3]],
    ]
    assert "missing shard 1/2" in shard.with_name("merge.log").read_text()
    assert tool.count("routes") > 0


@pytest.mark.usefixtures("slurm")
@pytest.mark.parametrize(
    ("suite", "words", "code", "cause"),
    [
        ("batch: 1", ["--shards", 2], 2, "kv_len is missing"),
        (SUITE, ["--shards", 0], 2, "--shards"),
        (SUITE, ["--shards", 2, "--label", "x"], 2, "after --"),
        (SUITE, ["--shards", 2, "--", "--fresh"], 2, "start over"),
        (SUITE, ["--shards", 2, "--gpus", 1], 3, "--gpus 0"),
        (SUITE, ["--shards", 2, "--sbatch=--hold", "--merge-sbatch=--partition=none"], 3, "cancelled"),
    ],
)
def test_a_refusal_leaves_no_job(tool, suite, words, code, cause):
    result = submit(tool, suite, *words)
    assert (result.returncode, cause in result.stderr) == (code, True), result.stderr
    assert not call("squeue", "--noheader", "--states=pending,running").stdout


def test_shards_that_ask_for_gpus_never_take_the_cpu(tool, monkeypatch):
    sbatch = tool.folder / tool.write('#!/bin/sh\necho "$@" >> submitted\necho 1\n', "sbatch")
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.folder}:{os.environ['PATH']}")
    assert submit(tool, SUITE, "--shards", 2, "--gpus", 2).returncode == 0
    assert "--devices 0-1 --backend gpu" in (tool.folder / "submitted").read_text()
