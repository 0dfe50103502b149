import os
import re
import shutil
import site
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from built import ROOT, output, run
from python.package import weft

PROGRAM = r"""
import weft
team = weft.Team.from_environment()
data = weft.Buffer(8, team.device)
team.all_reduce(data)
print(f"{weft.__file__} {team.size}\n", end="")
"""

TORCH_PROGRAM = r"""
import sys
import torch, torch.distributed as dist
dist.init_process_group("weft", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(1))
print(dist.get_backend(), sys.modules["weft"].__file__)
dist.destroy_process_group()
"""

# Only preprocesses, which finds any missing header, and then gives the backend that the other tests use.
QUICK_COMPILER = """#!/bin/sh
for target; do :; done
[ "$1" = -shared ] || exec c++ -M "$@"
cp "$BACKEND" "$target"
"""

RUNTIMES = r"(libc|libm|libdl|librt|libpthread|ld-linux.*|libstdc\+\+|libgcc_s)\.so\.\d+"


class References(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_the_stubs_are_those_of_the_bindings(self):
        made = output(ROOT / "tools/stubs", sys.executable)
        self.assertEqual((ROOT / "python/weft/_core.pyi").read_text(), made, "./dev reference makes them")
        offered = {name for name in vars(weft._core) if not name.startswith("_")} - {"T", "version"}
        self.assertLessEqual(offered, set(weft.__all__))

    def test_the_pages_have_both_languages_and_no_insides(self):
        output("doxygen", "tools/Doxyfile", cwd=ROOT, env=os.environ | {"WEFT_BUILD": str(self.folder)})
        pages = self.folder / "reference"
        self.assertIn("Gives every rank the reduction of", (pages / "classweft_1_1Team.html").read_text())
        self.assertIn("all_to_all_v", (pages / "classweft_1_1__core_1_1Team.html").read_text())
        self.assertEqual(list(pages.glob("*detail*")), [])


class Wheel(unittest.TestCase):
    """Built from a git URL, as on a host without a CUDA toolkit, and installed far from the checkout."""

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        copy = cls.folder / "copy"
        copy.mkdir()
        git = ["git", "--git-dir", copy / ".git", "--work-tree", ROOT, "-c", "user.name=t", "-c", "user.email=t@t"]
        output("git", "init", "-q", copy)
        output(*git, "add", "-A")
        output(*git, "commit", "-qm", "The working tree")

        cls.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        # Only the packaging is under test, so this is the quickest build.
        options = "-DWEFT_SELF_CONTAINED=ON -DWEFT_CUDA=OFF -DWEFT_UNITE=ON"
        quick = {"CMAKE_ARGS": options, "SKBUILD_CMAKE_BUILD_TYPE": "Unoptimised"}
        quick |= {"CXX": shutil.which("clang++-22") or "c++", "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count())}
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
        build = ["wheel", "--no-index", "--no-build-isolation", "--no-cache-dir", "-w", cls.folder]
        output(*pip, *build, f"git+{copy.as_uri()}", env=cls.environment | quick, timeout=550)
        (cls.wheel,) = cls.folder.glob("weft_comm-*.whl")
        cls.bin = cls.folder / "a venv/bin"
        output(sys.executable, "-m", "venv", "--without-pip", cls.bin.parent)
        output(*pip, "--python", cls.bin / "python", "install", "--no-index", cls.wheel, env=cls.environment)
        cls.prefix = Path(cls.output("python", "-c", "import weft; print(weft.get_prefix(), end='')"))

    @classmethod
    def output(cls, program, *arguments):
        return output(cls.bin / program, *arguments, cwd=cls.folder, env=cls.environment)

    def test_it_has_the_version_and_the_types(self):
        self.assertIn(f"-{weft.__version__}-", self.wheel.name)
        with zipfile.ZipFile(self.wheel) as wheel:
            self.assertLessEqual({"weft/_core.pyi", "weft/py.typed", "weft/torch/__init__.py"}, set(wheel.namelist()))

    def test_the_command_starts_ranks(self):
        printed = self.output("weft", "run", "-n", 2, "--", self.bin / "python", "-c", PROGRAM)
        self.assertEqual(printed.splitlines(), [f"{self.prefix}/__init__.py 2"] * 2)

    def test_the_command_preloads_its_nccl(self):
        self.assertIn(f"{self.prefix}/lib/weft/", self.output("weft", "preload", "--", "cat", "/proc/self/maps"))

    def test_a_program_builds_against_it(self):
        program, library = self.folder / "user", self.prefix / "lib"
        flags = ["-I", self.prefix / "include", "-L", library, "-lweft", f"-Wl,-rpath,{library}"]
        output("g++", ROOT / "examples/all_reduce.cpp", *flags, "-o", program)
        self.assertEqual(self.output("weft", "run", "-n", 2, "--", program).count("the sum is 3"), 2)

    def test_it_needs_only_the_runtimes_of_c_and_cpp(self):
        binaries = [path for path in self.prefix.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]
        own = {path.name for path in binaries}
        self.assertLessEqual({"weft", "libweft.so.0", "libnccl.so.2", "bench_mpi.so"}, own)
        self.assertEqual([name for name in own if name.startswith("libmpi")], [])
        for path in binaries:
            if not path.name.startswith("weft_torch_backend"):  # Another test adds it.
                needed = set(re.findall(r"NEEDED +(\S+)", output("objdump", "-p", path)))
                allowed = rf"{RUNTIMES}|libmpi.*" if path.name == "bench_mpi.so" else RUNTIMES
                self.assertEqual([name for name in needed - own if not re.fullmatch(allowed, name)], [], path)

    def test_its_openssl_is_hidden_and_has_its_licence(self):
        self.assertNotRegex(output("nm", "-D", self.prefix / "lib/libweft.so.0"), "HMAC|EVP_|OPENSSL_")
        licences = self.prefix / "share/doc/weft/third-party"
        self.assertIn("OpenSSL", (licences / "openssl.txt").read_text())
        self.assertIn("Version 2.0, January 2004", (licences / "Apache-2.0.txt").read_text())

    def test_it_has_the_source_of_the_backend(self):
        shipped, source = self.prefix / "share/weft/torch", ROOT / "src/frontends/torch"
        self.assertIn("module.cpp", os.listdir(shipped))
        self.assertEqual(sorted(os.listdir(shipped)), sorted(os.listdir(source)))

    def test_pytorch_finds_the_backend_and_needs_a_compiler_only_once(self):
        cache = self.folder / "cache"
        # PyTorch is borrowed from the Python of the tests.
        borrowed = {"PYTHONPATH": os.pathsep.join(site.getsitepackages()), "TORCH_EXTENSIONS_DIR": str(cache)}
        bare = {name: value for name, value in self.environment.items() if name != "CXX"} | borrowed
        bare["PATH"] = str(self.bin)
        python = self.bin / "python"
        program = [python, "-c", TORCH_PROGRAM]

        refused = run(*program, cwd=self.folder, env=bare)
        self.assertNotEqual(refused.returncode, 0)
        self.assertRegex(refused.stderr, r"needs a C\+\+20 compiler.*apt install g\+\+.*python -m weft.torch")

        backend = Path(output(sys.executable, "-c", "import weft.torch as w; print(w._build.load().__file__, end='')"))
        (compiler := self.folder / "c++").write_text(QUICK_COMPILER)
        compiler.chmod(0o755)
        quick = {"CXX": str(compiler), "BACKEND": str(backend)}
        compiled = output(python, "-m", "weft.torch", cwd=self.folder, env=self.environment | borrowed | quick)
        # The name has a digest of the sources and flags, so the wheel's would have given the same file.
        self.assertEqual(Path(compiled.strip()), self.prefix / "lib" / backend.name)
        self.assertEqual(output(*program, cwd=self.folder, env=bare), f"weft {self.prefix}/__init__.py\n")
        self.assertEqual(list(cache.rglob("*.so")), [])
