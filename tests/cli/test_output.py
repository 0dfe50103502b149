"""Output that cannot be written is an error, in every command."""

import shutil
import tempfile
import unittest
from pathlib import Path

from built import BUILD, WEFT, run

BENCH = "bench all-reduce --device cpu --sizes 1K:1K"


class LostOutput(unittest.TestCase):
    def expect_error(self, arguments, words, shell="exec >/dev/full"):
        result = run("sh", "-c", f'{shell}; exec "$@"', "sh", WEFT, *arguments.split())
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertIn(words, result.stderr)

    def test_a_full_disk(self):
        table = Path(self.enterContext(tempfile.TemporaryDirectory())) / "table"
        for arguments in [
            "--version",
            "--help",
            "doctor",
            "doctor --json",
            BENCH,
            f"{BENCH} --json",
            "bench channels --device cpu --transport ipc --quick",
            f"tune --device cpu --sizes 1K:1K --passes 1 -o {table}",
        ]:
            with self.subTest(arguments):
                self.expect_error(arguments, "No space left on device")

    @unittest.skipUnless(shutil.which("mpirun") and (BUILD / "lib/weft/bench_mpi.so").exists(), "it needs Open MPI")
    def test_a_full_disk_behind_mpirun(self):
        self.expect_error(f"{BENCH} --json --against mpi", "No space left on device")

    def test_a_closed_standard_output(self):
        self.expect_error("doctor --json", "Bad file descriptor", shell="exec >&-")

    def test_a_limit_on_file_sizes(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.expect_error("--help", "ulimit -f", shell=f"exec >{folder}/help; ulimit -f 0")
