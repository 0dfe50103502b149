import json
import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from built import ROOT, WEFT, needs_gpu, output, run
from python.package import TORCHRUN, launcher

CASES = ROOT / "tests/python/beside_gloo.py"


def weft_run(size):
    return [WEFT, "run", "-n", size, "--keep-going", "--", sys.executable]


class Backend(unittest.TestCase):
    def expect_every_case_to_pass(self, device, ranks):
        cases = re.findall(r"^@(?:compared|checked)\ndef (\w+)", CASES.read_text(), re.MULTILINE)
        printed = output(*launcher(ranks, device), CASES, device)
        self.assertGreater(len(cases), 10)
        self.assertEqual(sorted(re.findall(r"rank \d: (\w+) passed", printed)), sorted(cases * ranks))

    def expect_open_calls_to_outlast_the_program(self, device):
        with tempfile.TemporaryDirectory() as folder:
            rank = [sys.executable, ROOT / "tests/python/endings.py", folder, device]
            printed = output(WEFT, "run", "-n", 2, "--", *rank, timeout=200)
        self.assertEqual(printed, "passed\n")

    def expect_fsdp_to_train_on_a_mesh(self, device):
        with tempfile.TemporaryDirectory() as folder:
            start = launcher(4, device) if device == "cpu" else [WEFT, "run", "-n", 4, "--", sys.executable]
            rank = [ROOT / "tests/frontends/clients/mesh_client.py", folder, "weft", device]
            printed = output(*start, *rank, env={"WEFT_TIMEOUT": "30"} | dict(os.environ))
        for case in ("with_replicas", "with_tensor_parallelism"):
            self.assertEqual(printed.count(f"{case} passed"), 4, printed)

    def culprits(self, device, case, start=None):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        start = start or (launcher(4, device) if device == "cpu" else weft_run(4))
        return [str(word) for word in (*start, ROOT / "tests/python/culprits.py", self.folder, device, case)]

    def expect_every_error_to_name_rank_3(self, device):
        for case in ("dies", "hangs", "hangs_before_the_first_call" if device == "cuda" else "dies_before_a_new_group"):
            words = "rank 3 died" if case.startswith("dies") else "rank 3 is late"
            result = run(*self.culprits(device, case))
            said = dict(line.split(": ", 1) for line in result.stdout.splitlines())
            for rank in "012":
                pattern = rf"{words}.* \(in team \w+; rank 3 is process {said['3']} on \S+\)"
                self.assertRegex(said.get(rank, ""), f"^{pattern}", result)
            if case == "dies":
                self.assertEqual(len(re.findall(r"weft\[\d+\] error", result.stderr)), 3, result.stderr)

    def expect_status_to_name_the_rank_that_has_not_sent(self, device):
        job = subprocess.Popen(self.culprits(device, "never_sends", weft_run(4)), stdout=subprocess.PIPE, text=True)
        with job:
            try:
                said = dict(job.stdout.readline().strip().split(": ") for _ in range(2))
                time.sleep(1.5)
                printed = output(WEFT, "status", job.pid)
            finally:
                (self.folder / "seen").touch()
        self.assertEqual(job.returncode, 0)
        self.assertRegex(printed, rf"\Arank 3 has not .*; rank 2 waits for it .* rank 3 is process {said['3']} on ")
        self.assertRegex(printed, r"team (bottom|2), 2 ranks")  # Older versions give a backend no description.

    def expect_ddp_to_go_on_without_a_rank(self, **variables):
        with tempfile.TemporaryDirectory() as folder:
            result = run(*weft_run(3), ROOT / "examples/python/ddp_shrink.py", folder, env=os.environ | variables)
        self.assertEqual(result.stdout.count("of 2: the mean weight is 1.00"), 2, result)
        self.assertEqual(result.stdout.count("rank 2 died"), 2, result)


class CpuBackend(Backend):
    def test_every_error_names_the_rank_at_fault(self):
        self.expect_every_error_to_name_rank_3("cpu")

    def test_status_names_the_rank_that_has_not_sent(self):
        self.expect_status_to_name_the_rank_that_has_not_sent("cpu")

    def test_ddp_goes_on_without_a_rank(self):
        self.expect_ddp_to_go_on_without_a_rank(CUDA_VISIBLE_DEVICES="")

    def test_shrinking_keeps_a_rank_that_waits_in_another_group(self):
        result = run(*self.culprits("cpu", "dies_while_a_rank_waits_in_another_group"))
        self.assertLessEqual({"0: 3", "1: 3", "2: 3"}, set(result.stdout.splitlines()), result)

    def test_it_agrees_with_gloo(self):
        self.expect_every_case_to_pass("cpu", 3)

    def test_fsdp_on_a_2_by_2_mesh(self):
        self.expect_fsdp_to_train_on_a_mesh("cpu")

    def test_sends_that_are_open_at_the_end_arrive(self):
        self.expect_open_calls_to_outlast_the_program("cpu")

    def test_a_forked_child_can_neither_use_nor_close_the_group(self):
        printed = output(*TORCHRUN, "--nproc-per-node", 2, ROOT / "tests/python/forks.py", "process_group")
        self.assertEqual(printed.count("passed"), 2)

    def test_the_last_sends_of_a_forked_worker_arrive(self):
        for hosts in (1, 2):
            with tempfile.TemporaryDirectory() as folder:
                printed = output(sys.executable, ROOT / "tests/python/workers.py", "with_process_group", folder, hosts)
            self.assertEqual(printed, "[0, 0]\n")

    def test_the_example(self):
        printed = output(*TORCHRUN, "--nproc-per-node", 2, ROOT / "examples/python/ddp.py")
        self.assertEqual(printed.count("the mean weight is 1.00"), 2)


class Doctor(unittest.TestCase):
    def findings(self, status, **variables):
        result = run(sys.executable, "-m", "weft", "doctor", "--json", env=os.environ | variables)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        findings = json.loads(result.stdout)["problems" if status else "notes"]
        return " ".join(each["what"] for each in findings if each["topic"] == "pytorch")

    def test_it_tries_the_backend(self):
        self.assertRegex(self.findings(0, CUDA_VISIBLE_DEVICES=""), r"the backend works with PyTorch \d")

    def test_a_pytorch_that_the_backend_does_not_fit_is_a_problem(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "torch.py").touch()
            found = self.findings(1, PYTHONPATH=f"{folder}:{os.environ['PYTHONPATH']}")
        self.assertRegex(found, "the backend fails in .*torch.distributed")


@needs_gpu
class GpuBackend(Backend):
    def test_it_agrees_with_gloo(self):
        self.expect_every_case_to_pass("cuda", 3)

    def test_fsdp_on_a_2_by_2_mesh(self):
        self.expect_fsdp_to_train_on_a_mesh("cuda")

    def test_sends_that_are_open_at_the_end_arrive(self):
        self.expect_open_calls_to_outlast_the_program("cuda")

    def test_every_error_names_the_rank_at_fault(self):
        self.expect_every_error_to_name_rank_3("cuda")

    def test_status_names_the_rank_that_has_not_sent(self):
        self.expect_status_to_name_the_rank_that_has_not_sent("cuda")

    def test_ddp_goes_on_without_a_rank(self):
        self.expect_ddp_to_go_on_without_a_rank()

    def test_crossing_messages_arrive_through_one_hardware_queue(self):
        printed = output(*TORCHRUN, "--nproc-per-node", 3, ROOT / "tests/python/crossing.py")
        self.assertEqual(printed.count("passed"), 3)
