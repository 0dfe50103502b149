import json
import os
import re
import sys
import tempfile
import unittest
from pathlib import Path

from built import ROOT, WEFT, needs_gpu, output, run
from python.package import TORCHRUN

CASES = ROOT / "tests/python/beside_gloo.py"


class Backend(unittest.TestCase):
    def expect_every_case_to_pass(self, device, ranks):
        cases = re.findall(r"^@(?:compared|checked)\ndef (\w+)", CASES.read_text(), re.MULTILINE)
        printed = output(*TORCHRUN, "--nproc-per-node", ranks, CASES, device)
        self.assertGreater(len(cases), 10)
        self.assertEqual(sorted(re.findall(r"rank \d: (\w+) passed", printed)), sorted(cases * ranks))

    def expect_open_calls_to_outlast_the_program(self, device):
        with tempfile.TemporaryDirectory() as folder:
            rank = [sys.executable, ROOT / "tests/python/endings.py", folder, device]
            printed = output(WEFT, "run", "-n", 2, "--", *rank, timeout=200)
        self.assertEqual(printed, "passed\n")

    def expect_fsdp_to_train_on_a_mesh(self, device):
        with tempfile.TemporaryDirectory() as folder:
            rank = [sys.executable, ROOT / "tests/frontends/clients/mesh_client.py", folder, "weft", device]
            printed = output(WEFT, "run", "-n", 4, "--", *rank, env={"WEFT_TIMEOUT": "30"} | dict(os.environ))
        for case in ("with_replicas", "with_tensor_parallelism"):
            self.assertEqual(printed.count(f"{case} passed"), 4, printed)


class CpuBackend(Backend):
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
