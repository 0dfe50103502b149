import os
import re
import unittest

from built import BUILD, ROOT, WEFT, needs_gpu, output, run

ALL_REDUCE = BUILD / "bin/example_all_reduce"


def sums(ranks):
    return [f"rank {rank} of {ranks}: the sum is {ranks * (ranks + 1) // 2}" for rank in range(ranks)]


def lines_of(example, **options):
    return sorted(output(BUILD / f"bin/example_{example}", **options).splitlines())


class Examples(unittest.TestCase):
    def test_all_reduce_runs_alone_and_under_each_launcher(self):
        mpirun = ["mpirun", "-n", 3, "--oversubscribe", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo"]
        self.assertEqual(output(ALL_REDUCE).splitlines(), sums(1))
        self.assertEqual(sorted(output(WEFT, "run", "-n", 4, "--", ALL_REDUCE).splitlines()), sums(4))
        self.assertEqual(sorted(output(*mpirun, ALL_REDUCE).splitlines()), sums(3))

    def test_connecting(self):
        greetings = ['rank 0 received "hello from rank 1"', 'rank 1 received "hello from rank 0"']
        self.assertEqual(lines_of("connecting"), greetings)

    def test_cache_blocks(self):
        self.assertEqual(
            lines_of("cache_blocks"), ["fetched 2 blocks, from 5 to 99", "fetched 3 blocks, from 17 to 42"]
        )

    def test_heap(self):
        printed = output(WEFT, "run", "-n", 3, "--", BUILD / "bin/example_heap")
        results = [(0, 102, 203), (1, 100, 100), (2, 101, 203)]
        self.assertEqual(sorted(printed.splitlines()), ["rank {} got {}, and its half {}".format(*r) for r in results])

    def test_experts(self):
        printed = output(WEFT, "run", "-n", 3, "--", BUILD / "bin/example_experts")
        self.assertEqual(sorted(printed.splitlines()), [f"rank {r} has 4 and {10 * (r + 1)}" for r in range(3)])

    def test_regroup(self):
        result = run(WEFT, "run", "-n", 4, "--keep-going", "--", BUILD / "bin/example_regroup")
        first, fault, *rest = result.stdout.splitlines()
        steps = [(0, 3, 3), (1, 2, 3), (2, 2, 3), (3, 3, 6)]
        self.assertEqual(
            [first, *rest], ["step {}: {} ranks, whose names add up to {}".format(*each) for each in steps]
        )
        self.assertIn("rank 0 died", fault)
        self.assertEqual(result.returncode, 128 + 9, result.stderr)

    def test_are_short(self):
        for example in (ROOT / "examples").glob("*.c*"):
            self.assertLess(len(example.read_text().splitlines()), 60, example)

    def test_the_code_in_the_docs_is_theirs(self):
        programs = [example.read_text() for example in (ROOT / "examples").rglob("*.*") if example.suffix != ".pyc"]
        pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        excerpts = re.findall(r"(?s)```(?:cpp|python)\n(.*?)```", "".join(page.read_text() for page in pages))
        self.assertTrue(excerpts)
        for code in excerpts:
            self.assertTrue(any(code in program for program in programs), code)


@needs_gpu
class GpuExamples(unittest.TestCase):
    def test_memory_channel_and_port_channel(self):
        for example in ("memory_channel", "port_channel"):
            self.assertEqual(lines_of(example), ["rank 0 received 2000", "rank 1 received 1000"])

    def test_nic_context_over_the_model(self):
        model = {"WEFT_IBV_SO": str(BUILD / "lib/libnic_model.so"), "WEFT_HCA_DEVICES": "", "NIC_MODEL": "seed=1"}
        lines = lines_of("nic_context", env=os.environ | model)
        self.assertEqual(lines, ["rank 0 found 256 of 256 right", "rank 1 found 256 of 256 right"])

    def test_stencil_beside_weft_s_own_nccl(self):
        command = [WEFT, "run", "-n", 2, "--", BUILD / "bin/example_stencil", BUILD / "lib/weft/libnccl.so.2"]
        self.assertIn("nccl_256x256", output(ROOT / "tools/with-mps", 100, *command))

    def test_scan(self):
        printed = output(WEFT, "run", "-n", 3, "--", BUILD / "bin/example_scan")
        self.assertEqual([line.split()[-1] for line in sorted(printed.splitlines())], ["1", "3", "6"])

    def test_packets(self):
        self.assertEqual(lines_of("packets"), ["rank 0 has 1536", "rank 1 has 1536"])

    def test_processes_without_mps_are_right_and_warn_once(self):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_MPS")}
        rank = [WEFT, "bench", "all-reduce", "--as-rank", "--device", "gpu", "--sizes", "8M"]
        result = run(WEFT, "run", "-n", 2, "--", *rank, env=environment | {"CUDA_VISIBLE_DEVICES": "0"})
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stderr.count("without MPS"), 1, result.stderr)
