"""The examples that docs/python.md quotes."""

import os
import re
import tempfile
import unittest

from built import ROOT, needs_gpu, output
from python.package import TORCHRUN, launcher

OUTCOME = r"rank (\d) over (\S+): the loss went from (\S+) to (\S+), and the weights have the norm (\S+)"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class Recipes(unittest.TestCase):
    def expect_to_train(self, example, size, settings, start=None):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"HF_HOME": folder, "HF_HUB_OFFLINE": "1"} | settings
            program = ROOT / "examples/python" / example
            start = start or [*TORCHRUN, "--nproc-per-node", size]
            printed = output(*start, program, cwd=folder, env=environment)
        outcomes = sorted(re.findall(OUTCOME, printed))
        self.assertEqual([each[:2] for each in outcomes], [(str(rank), "weft") for rank in range(size)], printed)
        for _, _, first, last, _ in outcomes:
            self.assertLess(float(last), float(first) / 4, printed)
        self.assertEqual(len({norm for *_, norm in outcomes}), 1, f"the weights differ:\n{printed}")


class CpuRecipes(Recipes):
    def test_hugging_faces_trainer(self):
        self.expect_to_train("trainer.py", 2, NO_GPU)

    def test_a_2_by_2_mesh(self):
        self.expect_to_train("mesh.py", 4, NO_GPU, launcher(4, "cpu"))


@needs_gpu
class GpuRecipes(Recipes):
    def test_a_2_by_2_mesh(self):
        self.expect_to_train("mesh.py", 4, {})
