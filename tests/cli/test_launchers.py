"""Teams under the real launchers, on one host and across two."""

import json
import os
import shlex
import sys
import unittest
from pathlib import Path
from subprocess import CompletedProcess

from built import BUILD, ROOT, WEFT, output
from cli.cluster import HOSTS, Cluster, becomes_true, finish

ALL_REDUCE = BUILD / "bin/example_all_reduce"
BENCH = [WEFT, "bench", "all-reduce", "--device", "cpu", "--sizes", "1K", "--json"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
# A rank that looked for an interface to listen on would fail.
NO_NETWORK = {"WEFT_SOCKET_IFNAME": "=none"}
AT_AN_ADDRESS = {"WEFT_COMM_ID": f"{HOSTS['left']}:5000", "WEFT_SECRET": "shared"}

SLURM_CONF = """
ClusterName=test
SlurmctldHost=left
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MailProg=/bin/true
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
TmpFS={folder}/%n
NodeName=left,right CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""

cluster: Cluster


def setUpModule() -> None:
    global cluster
    if os.geteuid() != 0 and "CI" not in os.environ:
        raise unittest.SkipTest("only root may make the hosts")
    cluster = Cluster()
    unittest.addModuleCleanup(cluster.close)


def with_mpi() -> Path:
    program = cluster.folder / "with_mpi"
    if not program.exists():
        weft = [f"-I{ROOT}/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lweft"]
        output("mpicxx", "-std=c++17", "-DOMPI_SKIP_MPICXX", ROOT / "tests/cli/with_mpi.cc", *weft, "-o", program)
    return program


class Launcher(unittest.TestCase):
    def expect_lines(self, result: CompletedProcess[str], lines: list[str]) -> None:
        self.assertEqual((result.returncode, sorted(result.stdout.splitlines())), (0, sorted(lines)), result.stderr)

    def expect_sums(self, result: CompletedProcess[str], ranks: int, times: int = 1) -> None:
        total = ranks * (ranks + 1) // 2
        self.expect_lines(result, [f"rank {rank} of {ranks}: the sum is {total}" for rank in range(ranks)] * times)

    def expect_counts(self, launcher: list[object], ranks: int, steps: str) -> None:
        lines = [f"{step} counts {ranks}" for step in steps.split() if step in ("mpi", "weft")]
        self.expect_lines(cluster.run("left", *launcher, with_mpi(), *steps.split()), lines * ranks)

    def expect_measured(self, result: CompletedProcess[str], ranks: int) -> None:
        self.assertEqual(result.returncode, 0, result.stderr)
        report = json.loads(result.stdout)
        self.assertEqual((report["ranks"], report["hosts"], len(report["rows"])), (ranks, 2, 1))

    def expect_error(self, result: CompletedProcess[str], *words: str) -> None:
        self.assertNotEqual(result.returncode, 0)
        self.assertNotIn("the sum is", result.stdout)
        for word in words:
            self.assertIn(word, result.stderr)


class Mpirun(Launcher):
    def mpirun(self, hosts: str) -> list[object]:
        options = ["--allow-run-as-root", "--bind-to", "none", "--mca", "plm_rsh_agent", cluster.remote_shell]
        return ["mpirun", *options, "--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--host", hosts]

    def test_one_host_needs_no_network(self) -> None:
        self.expect_sums(cluster.run("left", *self.mpirun("left:3"), ALL_REDUCE, **NO_NETWORK), 3)

    def test_hosts_with_different_numbers_of_ranks_and_rank_0_away_from_mpirun(self) -> None:
        self.expect_sums(cluster.run("left", *self.mpirun("right,left,right"), "--map-by", "seq", ALL_REDUCE), 3)

    def test_mpi_works_before_and_after(self) -> None:
        for steps in ("weft init mpi weft mpi finalize weft", "init mpi weft mpi finalize"):
            with self.subTest(steps):
                self.expect_counts(self.mpirun("left:2,right:1"), 3, steps)

    def test_bench_measures_beside_mpi(self) -> None:
        self.expect_measured(cluster.run("left", *self.mpirun("left,right"), *BENCH, "--against", "mpi"), 2)

    def test_a_rank_that_does_not_come_is_a_time_out(self) -> None:
        script = f"[ $OMPI_COMM_WORLD_RANK = 1 ] && exec sleep 60; WEFT_TIMEOUT=0.3 exec {ALL_REDUCE}"
        self.expect_error(cluster.run("left", *self.mpirun("left,right"), "sh", "-c", script), "not all ranks", "0.3 s")


class Srun(Launcher):
    @classmethod
    def setUpClass(cls) -> None:
        settings = cluster.folder / "slurm.conf"
        settings.write_text(SLURM_CONF.format(folder=cluster.folder))
        # The hosts have no control groups, and this plugin does not look for any.
        (cluster.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        cluster.environment["SLURM_CONF"] = str(settings)
        for host, daemon in [("left", "slurmctld"), ("left", "slurmd"), ("right", "slurmd")]:
            (cluster.folder / host).mkdir(exist_ok=True)
            started = cluster.run(host, daemon)
            assert started.returncode == 0, started.stderr + cls.logs()
        is_up = becomes_true(lambda: cluster.run("left", "sinfo", "-h", "-o", "%D %t").stdout == "2 idle\n")
        assert is_up, cls.logs()

    @staticmethod
    def logs() -> str:
        return "".join(log.read_text() for log in cluster.folder.glob("*.log"))

    def srun(self, options: str, *command: object, **variables: str) -> CompletedProcess[str]:
        return cluster.run("left", "srun", *options.split(), *command, **variables)

    def test_one_node_needs_no_network_with_pmix_or_without(self) -> None:
        for mpi in ("pmix", "none"):
            self.expect_sums(self.srun(f"--mpi={mpi} -N 1 -n 3", ALL_REDUCE, **NO_NETWORK), 3)

    def test_two_nodes_meet_through_pmix(self) -> None:
        self.expect_sums(self.srun("--mpi=pmix -N 2 -n 3 --distribution=cyclic", ALL_REDUCE), 3)

    def test_an_openshmem_program_runs_on_two_nodes(self) -> None:
        result = self.srun("--mpi=pmix -N 2 -n 3", BUILD / "bin/shmem_version_1_5")
        self.expect_lines(result, [f"PE {pe} of 3 passed" for pe in range(3)])

    def test_programs_may_follow_each_other_in_one_task(self) -> None:
        # Rank 0's first program leaves PMIx while its neighbour's second is waiting already.
        script = f"{with_mpi()} weft $([ $PMIX_RANK = 0 ] && echo linger) && {with_mpi()} weft"
        self.expect_lines(self.srun("--mpi=pmix -N 2 -n 3", "sh", "-c", script), ["weft counts 3"] * 6)

    def test_bench_measures(self) -> None:
        self.expect_measured(self.srun("--mpi=pmix -N 2 -n 3", *BENCH), 3)

    def test_only_two_nodes_need_the_library(self) -> None:
        (cluster.folder / "libpmix.so.2").touch()
        broken = ["env", f"LD_LIBRARY_PATH={cluster.folder}", ALL_REDUCE]
        self.expect_sums(self.srun("--mpi=pmix -N 1 -n 2", *broken), 2)
        self.expect_error(self.srun("--mpi=pmix -N 2", *broken), "libpmix.so.2 could not be loaded", "WEFT_COMM_ID")

    def test_two_nodes_without_pmix_need_an_address(self) -> None:
        self.expect_error(self.srun("--mpi=none -N 2", ALL_REDUCE), "--mpi=pmix", "WEFT_COMM_ID")
        self.expect_sums(self.srun("--mpi=none -N 2", ALL_REDUCE, **AT_AN_ADDRESS), 2)

    def test_mpi_works_beside_it(self) -> None:
        srun = ["env", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp", "srun", "--mpi=pmix", "-N", 2]
        # Under srun, also without Weft, Open MPI 4.1 can crash if a message finds a rank still in MPI_Init.
        for steps in ("weft init linger mpi weft finalize", "init linger mpi finalize weft"):
            with self.subTest(steps):
                self.expect_counts([*srun, "-n", 3], 3, steps)


class Torchrun(Launcher):
    def torchrun(self, options: str, script: str) -> list[object]:
        return [*TORCHRUN, *options.split(), "--no-python", "sh", "-c", script]

    def on_both_nodes(self, script: str) -> CompletedProcess[str]:
        options = "--nnodes 2 --master-addr left --master-port 29501 --node-rank"
        return finish(*(cluster.start(host, *self.torchrun(f"{options} {n}", script)) for n, host in enumerate(HOSTS)))

    def test_one_node_needs_no_network(self) -> None:
        # As under `srun torchrun`, whose numbers are not the job's.
        outer = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}
        torchrun = self.torchrun("--nproc-per-node 3 --master-port 29500", str(ALL_REDUCE))
        self.expect_sums(cluster.run("left", *torchrun, **NO_NETWORK, **outer), 3)

    def test_two_nodes_meet_again_after_a_restart(self) -> None:
        # One rank fails, once, when all have their sums. Only its node counts that restart, and the others wait to be
        # ended. Afterwards rank 0 comes last, so that the others first find what the dead ranks left in the store.
        script = f"""
            if [ -e failed ]; then [ $RANK = 0 ] && sleep 0.5; exec {ALL_REDUCE}; fi
            {ALL_REDUCE}; touch summed$RANK
            [ $RANK = 2 ] || exec sleep 60
            until [ -e summed0 ] && [ -e summed1 ]; do sleep 0.1; done
            touch failed; exit 1"""
        options = "--nnodes 2 --max-restarts 1 --rdzv-backend c10d --rdzv-endpoint left:29400 --rdzv-id job"
        nodes = [
            cluster.start(host, *self.torchrun(f"{options} --nproc-per-node {ranks}", script), WEFT_SECRET="shared")
            for host, ranks in zip(HOSTS, (2, 1), strict=True)
        ]
        self.expect_sums(finish(*nodes), 3, times=2)

    def test_two_nodes_at_a_fixed_port_need_the_same_secret(self) -> None:
        script = f"""
            WEFT_SECRET=$RANK {ALL_REDUCE} &
            if [ $RANK = 1 ]; then wait; touch refused; else until [ -e refused ]; do sleep 0.1; done; kill $!; fi
            {ALL_REDUCE}"""
        result = self.on_both_nodes(script)
        self.expect_sums(result, 2)
        self.assertIn("the same WEFT_SECRET", result.stderr)

    def test_two_nodes_without_a_shared_home_are_both_told_what_to_set(self) -> None:
        script = f"XDG_CONFIG_HOME=$PWD/home$RANK WEFT_HEARTBEAT_TIMEOUT=3 {ALL_REDUCE} 2>&1 | grep -o 'copy the key'"
        result = self.on_both_nodes(f"{script} | uniq")
        self.expect_lines(result, ["copy the key"] * 2)

    def test_bench_measures(self) -> None:
        self.expect_measured(self.on_both_nodes(shlex.join(map(str, BENCH))), 2)


class Others(Launcher):
    def test_ranks_meet_at_an_address(self) -> None:
        for rank_variable, size_variable in [("WEFT_RANK", "WEFT_NRANKS"), ("RANK", "WORLD_SIZE")]:
            ranks = [
                cluster.start(host, ALL_REDUCE, **AT_AN_ADDRESS, **{rank_variable: str(rank), size_variable: "3"})
                for rank, host in enumerate(["left", "right", "left"])
            ]
            self.expect_sums(finish(*ranks), 3)

    def test_one_of_several_is_never_a_team_of_one(self) -> None:
        torchrun = "TORCHELASTIC_RUN_ID=job TORCHELASTIC_USE_AGENT_STORE=True RANK=1 WORLD_SIZE=2"
        for variables, *words in [
            ("WEFT_RANK=0 WEFT_NRANKS=2", "WEFT_JOB", "WEFT_COMM_ID"),
            ("PMI_RANK=0 PMI_SIZE=2", "PMI_SIZE", "WEFT_RANK"),
            ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=left MASTER_PORT=5001", "WORLD_SIZE", "WEFT_COMM_ID"),
            ("RANK=2 WORLD_SIZE=2", 'RANK is "2"'),
            ("SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID"),
            ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=two", "OMPI_COMM_WORLD_SIZE", "two"),
            ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2", "PMIx"),
            ("PMIX_RANK=1 PMIX_NAMESPACE=gone", "PMIx"),
            (f"{torchrun} MASTER_ADDR=left", "MASTER_PORT"),
            (f"{torchrun} MASTER_ADDR=left MASTER_PORT=5001", "left:5001", "cannot be reached"),
        ]:
            with self.subTest(variables):
                self.expect_error(cluster.run("left", "env", *variables.split(), ALL_REDUCE), *words)

    def test_a_batch_script_is_alone_however_many_tasks_its_job_has(self) -> None:
        self.expect_sums(cluster.run("left", ALL_REDUCE, SLURM_PROCID="0", SLURM_NTASKS="8"), 1)

    def test_nccl_s_variables_choose_the_interface_and_the_log(self) -> None:
        variables = {"NCCL_SOCKET_IFNAME": "^lo:1", "NCCL_DEBUG": "Version", "WEFT_NRANKS": "2", **AT_AN_ADDRESS}
        ranks = [cluster.start(host, ALL_REDUCE, WEFT_RANK=str(rank), **variables) for rank, host in enumerate(HOSTS)]
        result = finish(*ranks)
        self.expect_sums(result, 2)
        self.assertRegex(result.stderr, r"\A(.* info: Weft \d+\.\d+\.\d+\n){2}\Z")
