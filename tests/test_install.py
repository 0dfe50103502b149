import os
import re
import shlex
import shutil
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from built import BUILD, HAS_CUDA, ROOT, output, run

EXAMPLE = ROOT / "examples/all_reduce.cpp"
PROGRAMS = ROOT / "tests/frontends/programs"
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
NVCC = re.search(r"^CMAKE_CUDA_COMPILER:\w+=(/.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)


def in_parallel(function, items):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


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

    def test_a_collective_of_a_program_s_own_builds_outside_the_tree(self):
        source = Path(shutil.copytree(ROOT / "examples/scan", self.folder / "scan"))
        self.assertLess(sum(len(file.read_text().splitlines()) for file in source.iterdir()), 100)
        for compiler in {NVCC[1] if NVCC else "NOTFOUND", "NOTFOUND"}:
            build = source / Path(compiler).name
            options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DCMAKE_CUDA_COMPILER={compiler}"]
            output("cmake", "-G", "Ninja", "-S", source, "-B", build, *options)
            output("cmake", "--build", build)
            printed = output(self.weft, "run", "-n", 3, "--", build / "scan")
            self.assertEqual([line.split()[-1] for line in sorted(printed.splitlines())], ["1", "3", "6"])

    def test_the_command_times_tunes_and_traces_a_preloaded_algorithm(self):
        library, trace = self.folder / "libplain.so", self.folder / "trace.json"
        flags = ["-I", self.prefix / "include", self.library, f"-Wl,-rpath,{self.prefix}/lib"]
        output("g++", *STRICT, "-shared", "-fPIC", PROGRAMS / "own_all_reduce.cc", *flags, "-o", library)
        preloaded = os.environ | {"LD_PRELOAD": str(library)}
        options = ["--device", "cpu", "--sizes", "2M"]
        chosen = preloaded | {"WEFT_ALGORITHM": "plain", "WEFT_TRACE": str(trace)}
        self.assertIn('"algorithm":"plain"', output(self.weft, "bench", "all-reduce", "--json", *options, env=chosen))
        self.assertIn('"algorithm":"plain"', trace.read_text())
        tuned = output(self.weft, "tune", *options, "--passes", 1, "-o", self.folder / "table", env=preloaded)
        self.assertRegex(tuned, r"size +plain +bulk")

    def test_pkg_config(self):
        environment = os.environ | {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        flags = shlex.split(output("pkg-config", "--cflags", "--libs", "weft", env=environment))
        output("g++", EXAMPLE, *flags, f"-Wl,-rpath,{self.prefix}/lib", "-o", self.folder / "user")
        self.expect_to_sum(self.folder / "user")

    def check_syntax(self, headers, *flags):
        source = "".join(f"#include <{header}>\n" for header in headers)
        return run(
            "g++", *STRICT, "-fsyntax-only", *flags, "-I", self.prefix / "include", "-x", "c++", "-", input=source
        )

    def test_each_header_compiles_alone_as_cpp17(self):
        include = self.prefix / "include"
        texts = {str(header.relative_to(include)): header.read_text() for header in include.rglob("*.hpp")}
        self.assertGreater(len(texts), 60)
        needs_toolkit = re.compile(r"weft/cuda/|weft/gpu_utils|mscclpp/gpu")
        toolkit = ["-isystem", Path(NVCC[1]).parents[1] / "include"] if NVCC else None

        def check(header):
            if not needs_toolkit.match(header):
                return self.check_syntax([header]).stderr
            return self.check_syntax([header], *toolkit).stderr if toolkit else ""

        # A header that is nothing but includes compiles alone if those do, so it is enough that they exist.
        umbrellas = [
            name for name, text in texts.items() if re.fullmatch(r"((#pragma |#include <weft/|//).*\n|\n)*", text)
        ]
        for name in umbrellas:
            self.assertLessEqual(set(re.findall(r"#include <(.*)>", texts.pop(name))), {*texts, *umbrellas}, name)
        complaints = "".join(in_parallel(check, texts))
        self.assertTrue(complaints == "", complaints)

    def test_both_generations_of_mscclpp_link_into_one_program(self):
        def compile_one(name):
            made = self.folder / f"{name}.o"
            output("g++", *STRICT, "-I", self.prefix / "include", "-c", PROGRAMS / f"{name}.cc", "-o", made)
            return made

        objects = in_parallel(compile_one, ["current", "first"])
        program = self.folder / "both"
        self.assertEqual(os.readlink(self.prefix / "lib/libmscclpp.so"), "libweft.so")
        self.assertTrue((BUILD / "lib/libmscclpp.so").exists())
        output("g++", *objects, "-L", self.prefix / "lib", "-lmscclpp", "-o", program)
        printed = output(program, env=os.environ | {"LD_LIBRARY_PATH": str(self.prefix / "lib")})
        texts = "IPC: this RegisteredMemory is empty (mscclpp failure: InvalidUsage)"
        self.assertEqual(printed.splitlines(), ["0.9.0 (900) received 42", texts, "0.1 (100) received 43"])

    @unittest.skipUnless(NVCC, "it needs nvcc")
    def test_kernels_without_launch_bounds_fit_blocks_of_1024_threads(self):
        flags = ["-std=c++17", "-arch=sm_90", "-cubin", "-Xptxas=-v", "-x", "cu", "-I", self.prefix / "include"]
        report = run(NVCC[1], *flags, PROGRAMS / "full_blocks.cc", "-o", self.folder / "full_blocks").stderr
        used = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", report, re.DOTALL)
        self.assertEqual(len([each for each in used if "emptyKernelOfFile" not in each[0]]), 7, report)
        self.assertEqual([each for each in used if int(each[1]) > 64], [])

    @unittest.skipUnless(NVCC, "it needs nvcc")
    def test_rocshmem_s_kernels_get_hip_s_launch_bounds_unless_they_have_their_own(self):
        kernels = "__global__ void plain() {} __global__ void __launch_bounds__(256) own() {}"
        (source := self.folder / "bounds.cu").write_text(f"#include <rocshmem/rocshmem.hpp>\n{kernels}\n")
        code = output(NVCC[1], "-std=c++17", "-ptx", "-I", self.prefix / "include", source, "-o", "/dev/stdout")
        bounds = re.findall(r"entry _Z\d(plain|own)v\(\)\s*\.maxntid (\d+)", code)
        self.assertEqual(bounds, [("plain", "1024"), ("own", "256")])

    def test_both_generations_in_one_file_get_a_clear_error(self):
        for headers in (["mscclpp.hpp", "mscclpp/numa.hpp"], ["mscclpp/core.hpp", "mscclpp.hpp"]):
            self.assertIn("use them in separate files", self.check_syntax(headers, "-Wfatal-errors").stderr)

    def test_waits_without_a_handle_give_up_and_print_one_line(self):
        program = self.folder / "late"
        output("g++", *STRICT, "-DDEBUG_BUILD", "-I", self.prefix / "include", PROGRAMS / "late.cc", "-o", program)
        reasons = {"syncer": "1 of 3 blocks", "semaphore": "DeviceSemaphore", "packets": "flag 7", "poll": r"line \d+"}
        for wait, reason in reasons.items():
            self.assertRegex(output(program, wait), rf"\Aweft: gave up on .*{reason}.*\n\Z")
        self.assertIn("there is no such wait", run(program, "other").stderr)

    def test_the_library_needs_no_driver_and_exports_only_its_own_names(self):
        self.assertNotRegex(output("readelf", "-d", self.library), "cuda|verbs|mpi|fmt|spdlog")
        names = [line.split(maxsplit=2)[2] for line in output("nm", "-DC", "--defined-only", self.library).splitlines()]
        self.assertGreater(len(names), 50)
        # The public headers call these.
        inlined = "InterruptCheck|bareWaitStatusOfCpu|Rule|findCpuReduce|scaleOnCpu|copyForOtherCore|useMscclppTexts"
        own = re.compile(rf"(.* for )?(weft::(?!detail)|weft::detail::({inlined})\b|mscclpp::v0_1::)")
        # These are installed with the library, so they may use its insides.
        users = [self.prefix / "lib/weft/libnccl.so.2", self.prefix / "lib/libweft_shmem.so", self.weft]
        users += (BUILD / "python/weft").glob("_core*.so")
        used = output("nm", "-DC", "--undefined-only", *users)
        if not HAS_CUDA:
            names = [name for name in names if "Graph" not in name]  # Only NCCL's GPU side calls these.
        self.assertEqual([name for name in names if not own.match(name) and f" {name}\n" not in used], [])
