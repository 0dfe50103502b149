"""Dispatch and combine from Python: `weft.experts`, `deep_ep`, and the example's model."""

import os
import unittest

from built import ROOT, WEFT, needs_gpu, output
from python.package import launcher


class Experts(unittest.TestCase):
    def expect_every_case_to_pass(self, device, cases):
        printed = output(WEFT, "preload", "--", *launcher(3, device), ROOT / "tests/python/experts.py", device)
        self.assertEqual(printed.count(" passed"), 3 * cases, printed)

    def expect_the_model_to_match(self, device, name):
        printed = output(*launcher(3, device), ROOT / "examples/python/moe.py", env=environment_for(device))
        self.assertEqual(printed.count(f"on {name}"), 3, printed)


def environment_for(device):
    return os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})


class CpuExperts(Experts):
    def test_as_the_engines_call_them(self):
        self.expect_every_case_to_pass("cpu", 8)

    def test_the_example_matches_one_process(self):
        self.expect_the_model_to_match("cpu", "cpu")

    def test_preload_lets_vllm_take_version_2(self):
        self.assertEqual(output(WEFT, "preload", "--", "printenv", "EP_DISABLE_GIN"), "1\n")


@needs_gpu
class GpuExperts(Experts):
    def test_as_the_engines_call_them(self):
        self.expect_every_case_to_pass("cuda", 9)

    def test_the_example_matches_one_process(self):
        self.expect_the_model_to_match("cuda", "gpu")
