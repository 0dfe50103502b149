import re
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor

from built import ROOT, run
from python.package import TORCHRUN


def outcomes_with(backend):
    with tempfile.TemporaryDirectory() as folder:
        result = run(
            *TORCHRUN, "--nproc-per-node", 3, ROOT / "tests/python/pytorch_suite.py", backend, folder, timeout=550
        )
    assert result.returncode == 0, result.stderr
    return {name: outcome for outcome, name in re.findall(r"^(\w+) (test_\w+)$", result.stdout, re.M)}, result.stderr


class PyTorchsOwnTests(unittest.TestCase):
    def test_weft_passes_what_gloo_passes(self):
        with ThreadPoolExecutor() as pool:  # They mostly sleep.
            (weft, errors), (gloo, _) = pool.map(outcomes_with, ("weft", "gloo"))
        # Those that are skipped for Weft ask for gloo by name.
        failed = [name for name, outcome in weft.items() if outcome == "failed" and gloo[name] != "failed"]
        # That one wants the backend's name from DDP's log, where PyTorch writes "custom" for all but its own.
        self.assertEqual(set(failed) - {"test_ddp_logging_data_cpu"}, set(), errors)
        self.assertGreater(list(weft.values()).count("passed"), 60)
