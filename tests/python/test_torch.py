import re
import unittest

from built import ROOT, needs_gpu, output
from python.package import TORCHRUN

CASES = ROOT / "tests/python/beside_gloo.py"


class Backend(unittest.TestCase):
    def expect_every_case_to_pass(self, device, ranks):
        cases = re.findall(r"^@(?:compared|checked)\ndef (\w+)", CASES.read_text(), re.MULTILINE)
        printed = output(*TORCHRUN, "--nproc-per-node", ranks, CASES, device)
        self.assertGreater(len(cases), 10)
        self.assertEqual(sorted(re.findall(r"rank \d: (\w+) passed", printed)), sorted(cases * ranks))


class CpuBackend(Backend):
    def test_it_agrees_with_gloo(self):
        self.expect_every_case_to_pass("cpu", 3)

    def test_the_example(self):
        printed = output(*TORCHRUN, "--nproc-per-node", 2, ROOT / "examples/python/ddp.py")
        self.assertEqual(printed.count("the mean weight is 1.00"), 2)


@needs_gpu
class GpuBackend(Backend):
    def test_it_agrees_with_gloo(self):
        self.expect_every_case_to_pass("cuda", 3)
