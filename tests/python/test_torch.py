import os
import re
import sys
import tempfile
import unittest

from built import ROOT, WEFT, needs_gpu, output
from python.package import TORCHRUN

CASES = ROOT / "tests/python/beside_gloo.py"


class Backend(unittest.TestCase):
    def expect_every_case_to_pass(self, device, ranks):
        cases = re.findall(r"^@(?:compared|checked)\ndef (\w+)", CASES.read_text(), re.MULTILINE)
        printed = output(*TORCHRUN, "--nproc-per-node", ranks, CASES, device)
        self.assertGreater(len(cases), 10)
        self.assertEqual(sorted(re.findall(r"rank \d: (\w+) passed", printed)), sorted(cases * ranks))

    def expect_fsdp_to_train_on_a_mesh(self, device):
        with tempfile.TemporaryDirectory() as folder:
            rank = [sys.executable, ROOT / "tests/compat/clients/mesh_client.py", folder, "weft", device]
            printed = output(WEFT, "run", "-n", 4, "--", *rank, env={"WEFT_TIMEOUT": "30"} | dict(os.environ))
        for case in ("with_replicas", "with_tensor_parallelism"):
            self.assertEqual(printed.count(f"{case} passed"), 4, printed)


class CpuBackend(Backend):
    def test_it_agrees_with_gloo(self):
        self.expect_every_case_to_pass("cpu", 3)

    def test_fsdp_on_a_2_by_2_mesh(self):
        self.expect_fsdp_to_train_on_a_mesh("cpu")

    def test_the_example(self):
        printed = output(*TORCHRUN, "--nproc-per-node", 2, ROOT / "examples/python/ddp.py")
        self.assertEqual(printed.count("the mean weight is 1.00"), 2)


@needs_gpu
class GpuBackend(Backend):
    def test_it_agrees_with_gloo(self):
        self.expect_every_case_to_pass("cuda", 3)

    def test_fsdp_on_a_2_by_2_mesh(self):
        self.expect_fsdp_to_train_on_a_mesh("cuda")
