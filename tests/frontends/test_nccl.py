"""libnccl.so.2 as a file, and `weft preload`. The tests in nccl/ cover what its functions do."""

import os
import re
import shutil
import signal
import sys
import tempfile
import unittest
from pathlib import Path

from built import BUILD, ROOT, WEFT, output, run

LIBRARY = BUILD / "lib/weft/libnccl.so.2"
PROGRAMS = ROOT / "tests/frontends/programs"
API = (ROOT / "src/frontends/nccl/api.hpp").read_text()
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
ON_THE_CPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}

# PyTorch 2.11 does not start if one of these is missing.
PYTORCH_NEEDS = """AllGather AllReduce AlltoAll Bcast Broadcast CommAbort CommCount CommDeregister CommDestroy
CommFinalize CommGetAsyncError CommInitAll CommInitRank CommInitRankConfig CommInitRankScalable CommRegister CommShrink
CommSplit CommUserRank CommWindowDeregister CommWindowRegister DevCommCreate DevCommDestroy GetErrorString GetLastError
GetUniqueId GetVersion GroupEnd GroupSimulateEnd GroupStart MemAlloc MemFree Recv RedOpCreatePreMulSum RedOpDestroy
Reduce ReduceScatter Send"""


def exported():
    return {line.split()[2] for line in output("nm", "-D", "--defined-only", LIBRARY).splitlines()}


def real_headers():
    """The folders with NVIDIA's nccl.h, which needs CUDA's headers. NCCL_HOME may name another NCCL."""
    homes = [os.environ.get("NCCL_HOME", "/usr"), TOOLKIT.parent, *(ROOT / ".tools").glob("nccl*")]
    folders = {header.parent for home in homes for header in Path(home).glob("include/nccl.h")}
    return sorted(folders) if (TOOLKIT / "cuda_runtime.h").exists() else []


class Library(unittest.TestCase):
    def test_has_nccls_soname_and_needs_no_driver(self):
        dynamic = output("readelf", "-d", LIBRARY)
        self.assertIn("soname: [libnccl.so.2]", dynamic)
        self.assertIn("rpath: [$ORIGIN/..]", dynamic)
        self.assertNotIn("cuda", dynamic)

    def test_exports_nccls_names_and_no_others(self):
        declared = set(re.findall(r" (nccl\w+)\(", API))
        self.assertEqual(exported(), declared | {"p" + name for name in declared})
        self.assertLessEqual({"nccl" + name for name in PYTORCH_NEEDS.split()}, declared)

    @unittest.skipUnless(real_headers(), "it needs NVIDIA's nccl.h and a CUDA toolkit")
    def test_agrees_with_nvidias_header(self):
        for folder in real_headers():
            with self.subTest(folder), tempfile.TemporaryDirectory() as scratch:
                headers = [folder / "nccl.h", folder / "nccl_device/host.h"]
                text = "".join(header.read_text() for header in headers if header.exists())
                text = re.sub(r"(?s)#if defined\(NCCL_OS_WINDOWS\).*?#endif", "", text)
                names = set(re.findall(r"^\w[\w *]* (nccl\w+)\(", text, re.MULTILINE))
                self.assertGreater(len(names), 40)
                self.assertLessEqual(names, exported())
                checks = "".join(f"static_assert(callAlike({name}, own::{name}));\n" for name in sorted(names))
                Path(scratch, "functions.hpp").write_text(API.replace('extern "C"', 'extern "C++"') + checks)
                includes = [f"-I{each}" for each in (scratch, ROOT / "include", ROOT / "src", folder, TOOLKIT)]
                output("g++", "-std=c++20", "-w", "-fsyntax-only", *includes, PROGRAMS / "nccl_layouts.cc")


class Preload(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        output("cmake", "--install", BUILD, "--prefix", cls.folder / "first")
        # Another NCCL, which a program finds by its RPATH, as PyTorch does.
        (cls.folder / "other.c").write_text("int ncclGetVersion(int* version) { return *version = 1, 0; }")
        (cls.folder / "user.c").write_text(
            "#include <stdio.h>\nint ncclGetVersion(int*);\n"
            'int main() { int version; ncclGetVersion(&version); printf("%d", version); }'
        )
        cls.user = cls.folder / "user"
        output("gcc", "-shared", "-Wl,-soname,libnccl.so.2", "other.c", "-o", "libnccl.so.2", cwd=cls.folder)
        output("gcc", "user.c", "libnccl.so.2", "-Wl,-rpath,$ORIGIN,--disable-new-dtags", "-o", "user", cwd=cls.folder)

    def moved_to(self, name):
        prefix = (self.folder / "first").rename(self.folder / name)
        self.addCleanup(prefix.rename, self.folder / "first")
        return prefix

    def expect_to_replace_nccl(self, weft):
        self.assertEqual(output(self.user), "1")
        self.assertEqual(output(weft, "preload", "--", "sh", "-c", self.user), "23203")
        for way in ("linked", "libnccl.so.2", "libnccl.so", "vllm"):
            printed = output(weft, "preload", "--", sys.executable, PROGRAMS / "nccl_user.py", way, env=ON_THE_CPU)
            self.assertEqual(printed, "[3.0, 3.0]\n", way)

    def test_from_the_build(self):
        self.expect_to_replace_nccl(WEFT)

    def test_from_a_moved_install_through_a_link(self):
        (self.folder / "link").symlink_to(self.moved_to("moved") / "bin/weft")
        self.expect_to_replace_nccl(self.folder / "link")

    def test_from_a_path_with_spaces(self):
        self.expect_to_replace_nccl(self.moved_to("my tools") / "bin/weft")

    def test_a_path_with_a_colon_is_refused(self):
        result = run(self.moved_to("a:b") / "bin/weft", "preload", "--", self.user)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("':' in its path", result.stderr)

    def test_a_missing_library_is_named(self):
        partial = shutil.copytree(self.folder / "first", self.folder / "partial", ignore=lambda *_: ["libnccl.so.2"])
        result = run(partial / "bin/weft", "preload", "--", self.user)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("lib/weft/libnccl.so.2", result.stderr)

    def test_goes_before_what_is_preloaded_already(self):
        other = self.folder / "libnccl.so.2"
        environment = os.environ | {"LD_PRELOAD": str(other), "LD_LIBRARY_PATH": ""}
        script = f'{self.user}; echo " $LD_PRELOAD $LD_LIBRARY_PATH"'
        printed = output(WEFT, "preload", "--", "sh", "-c", script, env=environment)
        self.assertEqual(printed.split(), ["23203", f"{LIBRARY.resolve()}:{other}", str(LIBRARY.resolve().parent)])

    def test_arguments_input_status_and_signals_pass_through(self):
        result = run(WEFT, "preload", "--", "sh", "-c", 'echo "$0|$1|$(cat)"; exit 7', "--help", "a b", input="text")
        self.assertEqual((result.returncode, result.stdout, result.stderr), (7, "--help|a b|text\n", ""))
        self.assertEqual(run(WEFT, "preload", "--", "sh", "-c", "kill -TERM $$").returncode, -signal.SIGTERM)

    def test_mistakes_are_named(self):
        for arguments, status, words in [
            ("-- no-such-program", 127, "no-such-program"),
            ("-- /", 126, "denied"),
            ("", 2, "command after --"),
            ("true", 2, "true"),
        ]:
            result = run(WEFT, "preload", *arguments.split())
            self.assertEqual(result.returncode, status, arguments)
            self.assertIn(words, result.stderr)
