"""Real NCCL clients on `weft preload`, as processes that may share one GPU. That needs MPS to be quick."""

import importlib.util
import os
import re
import sys
import tempfile
import time
import unittest

from built import ROOT, WEFT, needs_gpu, run

CLIENTS = ROOT / "tests/frontends/clients"


def needs(module):
    return unittest.skipUnless(importlib.util.find_spec(module), f"{module} is not installed for {sys.executable}")


@needs_gpu
class GpuClients(unittest.TestCase):
    def expect_every_step_to_pass(self, client, ranks):
        script = CLIENTS / f"{client}_client.py"
        steps = re.findall(r"^@step\ndef (\w+)", script.read_text(), re.MULTILINE)
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            command = [WEFT, "run", "-n", ranks, "--", WEFT, "preload", "--", sys.executable, "-B", script, folder]
            result = run(*command, env={"WEFT_TIMEOUT": "10", "OMP_NUM_THREADS": "1"} | dict(os.environ))
        passed = re.findall(r"^rank \d+: (\w+) passed", result.stdout, re.MULTILINE)
        failed = [step for step in steps if passed.count(step) != ranks]
        summary = f"{len(steps) - len(failed)} of {len(steps)} steps in {time.monotonic() - started:.0f} s"
        print(summary, end=" ... ", file=sys.stderr)
        report = re.sub(r"(?m)^rank [1-9]\d*: \w+ passed.*\n", "", result.stdout) + result.stderr
        self.assertTrue(
            steps and not failed and result.returncode == 0, f"{failed}, status {result.returncode}\n{report}"
        )

    @needs("torch")
    def test_pytorch_on_2_processes(self):
        self.expect_every_step_to_pass("torch", 2)

    @needs("torch")
    def test_pytorch_on_4_processes(self):
        self.expect_every_step_to_pass("torch", 4)

    @needs("torch")
    def test_fsdp_on_a_2_by_2_mesh(self):
        self.expect_every_step_to_pass("mesh", 4)

    @needs("cupy")
    def test_cupy_on_2_processes(self):
        self.expect_every_step_to_pass("cupy", 2)

    @needs("jax")
    def test_jax_on_2_processes(self):
        self.expect_every_step_to_pass("jax", 2)
