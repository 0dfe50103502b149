import os
import re
import shlex
import tempfile
import unittest
from pathlib import Path

from built import BUILD, ROOT, output

EXAMPLE = ROOT / "examples/all_reduce.cpp"


class MovedInstall(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        output("cmake", "--install", BUILD, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")
        cls.weft = cls.prefix / "bin/weft"
        cls.library = cls.prefix / "lib/libweft.so"

    def expect_to_sum(self, program):
        self.assertEqual(output(self.weft, "run", "-n", 2, "--", program).count("the sum is 3"), 2)

    def test_the_command_uses_the_moved_files(self):
        self.assertIn(str(self.prefix), re.search(r"libweft\S* => (\S+)", output("ldd", self.weft))[1])
        self.assertIn("MPI", output(self.weft, "bench", "all-reduce", "--against", "mpi", "--sizes", "1K"))

    def test_find_package(self):
        (self.folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(user CXX)\nfind_package(weft 0.1 REQUIRED)\n"
            f'add_executable(user "{EXAMPLE}")\ntarget_link_libraries(user weft::weft)\n'
        )
        output("cmake", "-G", "Ninja", "-S", self.folder, "-B", self.folder / "b", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        output("cmake", "--build", self.folder / "b")
        self.expect_to_sum(self.folder / "b/user")

    def test_pkg_config(self):
        environment = os.environ | {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        flags = shlex.split(output("pkg-config", "--cflags", "--libs", "weft", env=environment))
        output("g++", EXAMPLE, *flags, f"-Wl,-rpath,{self.prefix}/lib", "-o", self.folder / "user")
        self.expect_to_sum(self.folder / "user")

    def test_each_header_compiles_alone_as_cpp17_without_cuda(self):
        headers = sorted((self.prefix / "include").rglob("*.hpp"))
        self.assertGreater(len(headers), 20)
        flags = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
        for header in headers:
            source = f"#include <{header.relative_to(self.prefix / 'include')}>\n"
            output("g++", *flags, "-I", self.prefix / "include", "-x", "c++", "-", input=source)

    def test_the_library_needs_no_driver_and_exports_only_its_own_names(self):
        self.assertNotRegex(output("readelf", "-d", self.library), "cuda|verbs|mpi|fmt|spdlog")
        names = [line.split(maxsplit=2)[2] for line in output("nm", "-DC", "--defined-only", self.library).splitlines()]
        self.assertGreater(len(names), 50)
        self.assertEqual([name for name in names if not re.match(r"(.* for )?weft::(?!detail)", name)], [])
