"""OpenSHMEM and rocSHMEM programs, as processes."""

import os
import re
import shutil
import tempfile
import unittest

from built import BUILD, ROOT, WEFT, needs_gpu, output, run

MODEL = {"WEFT_IBV_SO": str(BUILD / "lib/libnic_model.so"), "WEFT_HCA_DEVICES": "", "NIC_MODEL": "seed=1"}
ROUTES = {
    "one host": {},
    "two hosts": {"HOSTS": "2", "WEFT_IB_DISABLE": "1"},
    "one host, unmapped": {"WEFT_PEER_MAPPING": "off"},
    "the host posts": {"HOSTS": "2", **MODEL},
    "the device posts": {"HOSTS": "2", "WEFT_IBV_MODE": "device", **MODEL},
}
OSHRUN = ["oshrun", "--timeout", 60, "--oversubscribe", "--allow-run-as-root"]
OSHRUN += ["--mca", "oob_tcp_if_include", "lo", "-x", "UCX_TLS=sm,self"]
OSHRUN += ["--mca", "memory", "^patcher"]  # With that component, Open MPI 4.1 crashes in shmem_finalize.
MPIRUN = ["mpirun", "--timeout", 60, "--oversubscribe", "--allow-run-as-root", "--bind-to", "none"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]


def launch(program, *arguments, ranks=3, **settings):
    on_its_host = ["sh", "-c", 'WEFT_HOSTID=$((WEFT_RANK % ${HOSTS:-1})) exec "$@"', "sh"]
    sizes = {"SHMEM_SYMMETRIC_SIZE": "16m", "ROCSHMEM_HEAP_SIZE": "4M", "WEFT_TIMEOUT": "60"}
    command = [WEFT, "run", "-n", ranks, "--", *on_its_host, BUILD / "bin" / program, *arguments]
    return run(*command, env=os.environ | sizes | settings)


class Programs(unittest.TestCase):
    def expect_passed(self, result, ranks=3):
        self.assertEqual((result.returncode, result.stdout.count(f"of {ranks} passed")), (0, ranks), result.stderr)

    def expect_ended(self, result, status, *words):
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertNotIn("passed", result.stdout)
        self.assertNotIn("ending the", result.stderr)
        for word in words:
            self.assertIn(word, result.stderr)


class OpenShmem(Programs):
    def test_programs_pass_over_every_route(self):
        for route, settings in ROUTES.items():
            for program in ("shmem_version_1_4", "shmem_version_1_5", "shmem_version_1_6"):
                with self.subTest(route=route, program=program):
                    self.expect_passed(launch(program, **settings))

    def test_global_variables_are_symmetric_where_they_cannot_be_mapped(self):
        for program in ("shmem_version_1_5", "shmem_version_1_6"):
            self.expect_passed(launch(program, "threaded", ranks=4), 4)

    def test_a_job_of_one_pe_passes_and_prints_its_version(self):
        self.expect_passed(result := launch("shmem_version_1_6", ranks=1, SHMEM_VERSION="1"), 1)
        self.assertIn("OpenSHMEM 1.6", result.stdout)

    def test_open_mpi_passes_the_same_program_and_its_launcher_starts_ours(self):
        with tempfile.TemporaryDirectory() as folder:
            output("oshcc", "-std=c11", ROOT / "tests/frontends/shmem/version_1_4.c", "-o", f"{folder}/program")
            for program in (f"{folder}/program", BUILD / "bin/shmem_version_1_4", BUILD / "bin/shmem_version_1_6"):
                self.expect_passed(run(*OSHRUN, "-n", 3, program))

    def test_the_library_has_every_function_of_the_headers(self):
        text = output("gcc", "-E", "-P", f"-I{ROOT}/include", ROOT / "include/pshmem.h")
        declared = set(re.findall(r"\b(p?shmem_\w+) ?\(", text))
        exported = output("nm", "-D", "--defined-only", BUILD / "lib/libweft_shmem.so").split()
        self.assertGreater(len(declared), 3000)
        self.assertEqual(declared - set(exported), set())

    def test_a_mistake_that_cannot_be_returned_ends_the_job(self):
        for mistake, *words in [
            ("early", "shmem_long_p", "before shmem_init"),
            ("late", "shmem_quiet", "after shmem_finalize"),
            ("address", "shmem_long_p", "not symmetric"),
            ("rank", "shmem_long_atomic_inc", "rank 3, which is out of range"),
            ("context", "SHMEM_CTX_INVALID"),
            ("free", "shmem_free", "no block"),
            ("set", "shmem_barrier", "out of range for 3 PEs"),
            ("stride", "shmem_long_ibput", "the stride -4 is less than a block's 2 elements"),
            ("blocks", "shmem_ibget64", "there cannot be 3 blocks"),
            ("last_block", "shmem_long_ibput", "not symmetric"),
            ("signal", "shmem_signal_add", "not symmetric"),
            ("quiet", "shmem_pe_quiet", "rank -1, which is out of range"),
            ("no_pes", "shmem_pe_quiet", "null pointer"),
            ("scan_sizes", "shmem_long_sum_inscan", "different calls", "rank 1"),
        ]:
            with self.subTest(mistake):
                self.expect_ended(launch("shmem_mistakes", mistake), 1, *words)
        self.expect_ended(launch("shmem_mistakes", SHMEM_SYMMETRIC_SIZE="lots"), 1, 'SHMEM_SYMMETRIC_SIZE is "lots"')

    def test_one_that_can_is_explained(self):
        for mistake, *words in [
            ("full", "heap is full"),
            ("sizes", "rank 1 allocates 9"),
            ("split", "out of range"),
            ("align", "shmem_align", "up to 16 MiB, not 33554432", "not 24"),
            (
                "scan",
                "shmem_long_sum_inscan: the team that PE 2 gave is SHMEM_TEAM_INVALID",
                "there cannot be",
                "null pointer",
                "PE 0 called shmem_long_sum_inscan on 1 elements, and PE 1 called shmem_long_sum_exscan",
                "PE 2 called shmem_long_sum_inscan on 3 elements",
                "has been destroyed",
            ),
        ]:
            result = launch("shmem_mistakes", mistake)
            self.expect_passed(result)
            for word in words:
                self.assertIn(word, result.stderr)

    def test_a_forked_child_ends_alone_and_changes_no_heap(self):
        self.expect_passed(result := launch("shmem_mistakes", "fork"))
        self.assertIn("forked child", result.stderr)

    def test_the_end_of_one_pe_ends_all(self):
        self.expect_ended(launch("shmem_mistakes", "global_exit"), 7)
        self.expect_ended(launch("shmem_mistakes", "global_success"), 0)
        self.expect_ended(launch("shmem_mistakes", "killed"), 128 + 9, "rank 1 died")
        self.expect_ended(reading := launch("shmem_mistakes", "reading"), 0)
        self.assertIn("a prompt", reading.stdout)
        self.assertIn("PE 1 exited with status 3", (failing := launch("shmem_mistakes", "exit")).stderr)
        self.assertIn("the handler has finished", failing.stdout)
        self.expect_ended(launch("shmem_mistakes", "unfinalized", HOSTS="2"), 0)


class RocShmem(Programs):
    program = "rocshmem_cpu"
    settings = (("CUDA_VISIBLE_DEVICES", ""),)
    fatal_mistakes = (
        ("rank", "out of range for 3 ranks"),
        ("invalid", "broadcast"),
        ("counts", "broadcast", "different"),
        ("host-address", "rocshmem_int_put", "not symmetric"),
    )

    def launch(self, *arguments, **settings):
        return launch(self.program, *arguments, **dict(self.settings), **settings)

    def mpirun(self, program, *arguments, ranks=3, **settings):
        environment = os.environ | {"ROCSHMEM_HEAP_SIZE": "4M", "WEFT_TIMEOUT": "60"} | dict(self.settings) | settings
        return run(*MPIRUN, "-n", ranks, BUILD / "bin" / program, *arguments, env=environment)

    def test_a_program_passes_over_every_route(self):
        for route in ("two hosts", "the device posts"):
            with self.subTest(route):
                self.expect_passed(self.launch(**ROUTES[route]))

    def test_a_program_passes_on_one_host_after_mistakes_that_return(self):
        self.expect_passed(result := self.launch("returned"))
        for words in (
            "heap is full",
            "power of two",
            "(0, 1, 4) is out of range",
            "rocshmem_team_split_strided(0, 1, 2)",
        ):
            self.assertIn(words, result.stderr)
        self.assertIn("PE 1, calls of the host: 1 puts, 2 gets, 0 atomics", result.stdout)

    def test_other_mistakes_end_the_job(self):
        for mistake, *words in self.fatal_mistakes:
            with self.subTest(mistake):
                self.expect_ended(self.launch(mistake), 1, *words)

    @unittest.skipUnless(shutil.which("mpirun"), "it needs mpirun")
    def test_mpirun_starts_programs_with_and_without_mpi(self):
        self.assertNotIn("libmpi", output("ldd", BUILD / "bin" / self.program))
        self.expect_passed(self.mpirun(self.program))
        self.expect_passed(self.mpirun("rocshmem_mpi", "implicit"))


class RocShmemStart(Programs):
    """What is the same on all devices."""

    settings = RocShmem.settings
    mpirun = RocShmem.mpirun

    def test_each_way_to_start_through_mpi(self):
        for start in ("world", "started", "id"):
            with self.subTest(start):
                self.expect_passed(self.mpirun("rocshmem_mpi", start))
        for start in ("halves", "attributes"):
            with self.subTest(start):
                result = self.mpirun("rocshmem_mpi", start, ranks=4)
                self.assertEqual((result.returncode, result.stdout.count("of 2 passed")), (0, 4), result.stderr)

    def test_a_rank_that_does_not_start_is_a_time_out(self):
        self.expect_ended(self.mpirun("rocshmem_mpi", "absent", WEFT_TIMEOUT="0.5"), 1, "rocshmem_init", "from PE 0")

    def test_an_mpi_that_does_not_know_the_launcher_does_not_divide_the_job(self):
        alone = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
        alone |= dict(self.settings)
        self.expect_passed(launch("rocshmem_mpi", "alone", **alone))
        self.expect_ended(launch("rocshmem_mpi", "world", **alone), 1, "use mpirun")

    def test_the_limit_of_teams_is_a_number(self):
        self.expect_passed(launch("rocshmem_cpu", **dict(self.settings), ROCSHMEM_MAX_NUM_TEAMS=" 9 "))
        self.expect_ended(launch("rocshmem_cpu", **dict(self.settings), ROCSHMEM_MAX_NUM_TEAMS="4k"), 1, "whole number")

    def test_mistakes_of_the_host_name_their_function(self):
        for mistake, *words in [
            ("early", "rocshmem_malloc", "before rocshmem_init"),
            ("host-source", "rocshmem_ctx_long_sum_reduce", "source is null"),
            ("host-team", "rocshmem_ctx_long_sum_reduce", "gave ROCSHMEM_TEAM_INVALID"),
        ]:
            self.expect_ended(launch("rocshmem_cpu", mistake, **dict(self.settings)), 1, *words)


@needs_gpu
class GpuRocShmem(RocShmem):
    program = "rocshmem_gpu"
    settings = ()
