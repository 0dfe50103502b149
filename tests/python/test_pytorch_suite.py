import re
import tempfile
import unittest

from built import ROOT, run
from python.package import launcher


def outcomes_with(backend, *names):
    with tempfile.TemporaryDirectory() as folder:
        suite = [ROOT / "tests/python/pytorch_suite.py", backend, folder, *names]
        result = run(*launcher(3, "cpu"), *suite, timeout=550)
    assert result.returncode == 0, result.stderr
    return {name: outcome for outcome, name in re.findall(r"^(\w+) (test_\w+)$", result.stdout, re.M)}, result.stderr


class PyTorchsOwnTests(unittest.TestCase):
    def test_weft_passes_what_gloo_passes(self):
        weft, errors = outcomes_with("weft")
        # Those that are skipped for Weft ask for gloo by name.
        failed = {name for name, outcome in weft.items() if outcome == "failed"}
        # That one wants the backend's name from DDP's log, where PyTorch writes "custom" for all but its own.
        failed.discard("test_ddp_logging_data_cpu")
        if failed:
            gloo, _ = outcomes_with("gloo", *sorted(failed))
            self.assertEqual({name for name in failed if gloo[name] != "failed"}, set(), errors)
        self.assertGreater(list(weft.values()).count("passed"), 60)
