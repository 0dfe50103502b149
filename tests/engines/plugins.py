"""Starts two ranks of each real engine. tools/test-engines installs those and runs this."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import tomllib
from built import BUILD, ROOT, WEFT


def write_entry_points(folder):
    """What an installation would make of pyproject.toml."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    metadata = folder / "weft_comm-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: weft-comm\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("\n".join(lines))


class Engine(unittest.TestCase):
    def run_ranks(self, engine, case, preload=True, **variables):
        """Returns the plug-in's lines."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_entry_points(folder)
        packages = [ROOT / ".tools/engines" / name for name in (engine, "imports", "torch-imports")]
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, [BUILD / "python", folder, *packages])),
            "HOME": str(folder),
            "XDG_CACHE_HOME": str(folder),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "OMP_NUM_THREADS": "1",
            "WEFT_TIMEOUT": "200",
            "CUDA_VISIBLE_DEVICES": "",
            "VLLM_TARGET_DEVICE": "cpu",
            # Nothing may leave the host.
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            "SGLANG_HOST_IP": "127.0.0.1",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
            **variables,
        }
        command = [WEFT, "preload", "--"] if preload else []
        command += [sys.executable, Path(__file__).with_name(f"{engine}_rank.py"), case, folder]
        with open(folder / "log", "a") as log:
            ranks = [subprocess.Popen([*command, rank], env=environment, stdout=log, stderr=log) for rank in "01"]
        try:
            statuses = [rank.wait(400) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
        text = (folder / "log").read_text()
        self.assertEqual(statuses, [0, 0], text)
        return [line for line in text.splitlines() if line.startswith("weft: the plug-in")]


class Vllm(Engine):
    LINES = [
        "weft: the plug-in is active in vLLM's group tp:0, with 2 ranks on cpu",
        "weft: the plug-in fuses all-reduces with norms in vLLM's group tp:0",
    ]

    def test_weft_takes_the_calls(self):
        self.assertEqual(self.run_ranks("vllm", "active"), self.LINES)

    def test_weft_takes_the_calls_in_batch_invariant_mode(self):
        self.assertEqual(self.run_ranks("vllm", "active", VLLM_BATCH_INVARIANT="1"), self.LINES)

    def test_nothing_changes_without_preload(self):
        self.assertEqual(self.run_ranks("vllm", "inactive", preload=False), [])


class Sglang(Engine):
    LINES = ["weft: the plug-in is active in SGLang's group tp:0, with 2 ranks on cpu"]

    def test_weft_takes_the_calls(self):
        self.assertEqual(self.run_ranks("sglang", "active"), self.LINES)

    def test_weft_takes_the_calls_in_deterministic_mode(self):
        self.assertEqual(self.run_ranks("sglang", "active", SGLANG_ENABLE_DETERMINISTIC_INFERENCE="1"), self.LINES)

    def test_nothing_changes_without_preload(self):
        self.assertEqual(self.run_ranks("sglang", "inactive", preload=False), [])
