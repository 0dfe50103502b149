"""The build under test, which WEFT_BUILD names."""

import atexit
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("WEFT_BUILD", ROOT / "build"))
WEFT = BUILD / "bin/weft"
HAS_CUDA = (BUILD / "bin/example_memory_channel").exists()

os.environ["WEFT_SOCKET_IFNAME"] = "=lo"
os.environ["WEFT_TUNING"] = "none"
# The key file stays out of the real home folder.
os.environ["XDG_CONFIG_HOME"] = tempfile.mkdtemp(prefix="weft-config-")
atexit.register(shutil.rmtree, os.environ["XDG_CONFIG_HOME"], ignore_errors=True)


def run(*command, timeout=300, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=timeout, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, f"{command} gave {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


HAS_GPU = HAS_CUDA and shutil.which("nvidia-smi") is not None and run("nvidia-smi", "-L").stdout.startswith("GPU")
needs_gpu = unittest.skipUnless(HAS_GPU, "it needs a GPU and a build with CUDA")
