"""When the plug-ins for vLLM and SGLang stand aside. tools/test-engines tests them in the real engines."""

import os
import sys
import tempfile
import unittest
from pathlib import Path

from built import BUILD, WEFT, run

PROGRAM = """
import sys, weft.engines
weft.engines.register_vllm()
weft.engines.register_sglang()
assert not {"torch", "vllm", "sglang"} & set(sys.modules)
"""


class StandingAside(unittest.TestCase):
    def lines(self, *launcher, **variables):
        with tempfile.TemporaryDirectory() as folder:
            for engine in ("vllm", "sglang"):
                metadata = Path(folder, f"{engine}-99.0.dist-info")
                metadata.mkdir()
                (metadata / "METADATA").write_text(f"Name: {engine}\nVersion: 99.0\n")
            environment = {**os.environ, "PYTHONPATH": f"{folder}:{BUILD / 'python'}", **variables}
            result = run(*launcher, sys.executable, "-c", PROGRAM, env=environment)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stderr.splitlines()

    def test_without_preload_they_are_silent(self):
        self.assertEqual(self.lines(), [])
        self.assertEqual(self.lines(VLLM_NCCL_SO_PATH=str(BUILD / "lib/weft/libnccl.so.2")), [])

    def test_they_name_a_version_that_they_do_not_know(self):
        vllm, sglang = self.lines(WEFT, "preload", "--")
        self.assertRegex(vllm, r"^weft: the plug-in stands aside, because it knows vLLM .* this is vLLM 99\.0$")
        self.assertRegex(sglang, r"^weft: the plug-in stands aside, because it knows SGLang .* this is SGLang 99\.0$")
