import contextlib
import os
import pty
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from built import WEFT, needs_gpu, output, run

TUNE = [WEFT, "tune", "--device", "cpu"]
QUICKLY = ["--sizes", "1K", "--passes", "1"]
OTHERS = "# mine\nweft-tuning 1\ngpu 2 4K bulk\ncpu 8 1K one-shot\n"


class Tune(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.table = self.folder / "table"
        self.environment = os.environ | {"WEFT_TUNING": str(self.table), "XDG_CONFIG_HOME": str(self.folder)}

    def test_saves_a_table_that_later_jobs_load(self):
        environment = self.environment | {"WEFT_TUNING": "", "WEFT_ALGORITHM": "bulk", "WEFT_LOG_LEVEL": "info"}
        trace = self.folder / "trace.json"
        result = run(*TUNE, *QUICKLY, env=environment | {"WEFT_TRACE": str(trace)})
        self.assertEqual((result.returncode, trace.exists()), (0, False), result.stderr)
        self.assertIn("All hosts of a job need the same table", result.stdout)
        self.assertRegex(result.stdout, r"size +one-shot +two-shot +mirror +bulk .*\n +1K( +[\d.]+){4} +mirror ")
        self.assertRegex(result.stderr, r"\n 75%  pass 1 of 1: two-shot at 1K, \d+ s left\n")
        self.assertNotIn("\x1b", result.stderr)
        saved = self.folder / "weft/tuning"
        self.assertRegex(saved.read_text(), r"\Aweft-tuning 1\n(#.*\n)+cpu  2 .* # .*logical cores\n")
        self.assertEqual(list(saved.parent.iterdir()), [saved])
        later = run(WEFT, "bench", "all-reduce", "--device", "cpu", "--sizes", "1K", env=environment)
        self.assertEqual(later.returncode, 0)
        self.assertIn(f"takes the tuning table {saved}", later.stderr)

    def test_replaces_only_its_own_rows_and_keeps_links_and_permissions(self):
        target = self.folder / "target"
        target.write_text(OTHERS + "cpu 2 77 bulk\n")
        target.chmod(0o640)
        self.table.symlink_to("target")
        printed = output(*TUNE, *QUICKLY, "--output", self.table)
        self.assertIn(f"WEFT_TUNING={self.table}", printed)
        self.assertRegex(target.read_text(), rf"\A{OTHERS}(cpu  2 +(512|1K) .*\n)+\Z")
        self.assertEqual((self.table.is_symlink(), target.stat().st_mode & 0o777), (True, 0o640))

    def test_saves_the_fastest_where_it_beats_the_built_in_choice(self):
        printed = output(*TUNE, "--sizes", "2000:8000", "--passes", 1, env=self.environment).splitlines()
        rows = [line.split()[2:4] for line in self.table.read_text().splitlines() if line.startswith("cpu")]
        self.assertEqual((rows[0][1], rows[-1][0]), ("auto", "8000"))
        self.assertGreaterEqual(int(rows[0][0]), 1000)
        for size, *figures, built_in in (line.split()[:6] for line in printed[4:7]):
            times = dict(zip(printed[3].split()[1:5], map(float, figures), strict=True))
            saved = next(algorithm for largest, algorithm in rows if int(size) <= int(largest))
            # The printed times are rounded.
            if saved == "auto":
                self.assertLessEqual(times[built_in], 1.05 * min(times.values()) + 0.02)
            else:
                self.assertEqual(times[saved], min(times.values()))
                self.assertGreaterEqual(times[built_in], 1.05 * times[saved] - 0.02)

    def on_hosts(self, ranks, *arguments):
        """Two ranks on each pretended host, which has a table of its own."""
        script = 'export WEFT_HOSTID=$((WEFT_RANK / 2)); WEFT_TUNING=$WEFT_TUNING$WEFT_HOSTID exec "$@"'
        launcher = [WEFT, "run", "-n", ranks, "--", "sh", "-c", script, "sh"]
        return run(*launcher, *TUNE, *arguments, env=self.environment)

    def test_saves_the_same_rows_on_each_host_of_a_launcher(self):
        result = self.on_hosts(4, *QUICKLY)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout.count("Saved the rows for 2 cpu ranks"), 1)
        self.assertEqual((self.folder / "table0").read_text(), (self.folder / "table1").read_text())

    def test_all_ranks_refuse_what_one_host_cannot_do(self):
        result = self.on_hosts(3)
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("the same number of ranks on each host", result.stderr)
        (self.folder / "table1").write_text("notes\n")
        result = self.on_hosts(4)
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("table1, line 1", result.stderr)

    def test_draws_a_bar_on_a_terminal_and_an_interrupt_changes_nothing(self):
        self.table.write_text(OTHERS)
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        environment = self.environment | {"TERM": "xterm"}
        with subprocess.Popen(TUNE, stdout=subprocess.DEVNULL, stderr=terminal, env=environment) as job:
            os.close(terminal)
            shown = b""
            with contextlib.suppress(OSError):
                while b"s left" not in shown:
                    shown += os.read(screen, 4096)
            job.send_signal(signal.SIGINT)
            self.assertEqual(job.wait(60), 130)
        self.assertRegex(shown, rb"\r\x1b\[K\[ +\] +0%  pass 1 of 3: bulk at 16\r")
        self.assertEqual((list(self.folder.iterdir()), self.table.read_text()), ([self.table], OTHERS))

    def test_leaves_a_file_that_it_cannot_read(self):
        for text, words in [(OTHERS + "cpu 2 4K r!ng\n", "line 5: "), ("weft-tuning 2\n", "version 2")]:
            self.table.write_text(text)
            result = run(*TUNE, env=self.environment)
            self.assertEqual((result.returncode, result.stdout, self.table.read_text()), (2, "", text))
            self.assertRegex(result.stderr, f"{self.table}.*{words}")

    def test_mistakes_are_named(self):
        self.table.touch()
        for arguments, words in [
            (["-n", 1], "from 2 to 16"),
            (["-n", 17], "from 2 to 16"),
            (["--sizes", "1K:2M"], "only one algorithm"),
            (["--passes", 0], "--passes"),
            (["-o", self.folder], "not a regular file"),
            (["-o", self.table / "below"], "cannot write"),
        ]:
            result = run(*TUNE, *arguments, env=self.environment)
            self.assertEqual((result.returncode, result.stdout), (2, ""), arguments)
            self.assertIn(words, result.stderr)
        self.assertIn("name one with --output", run(*TUNE).stderr)


@needs_gpu
class GpuTune(unittest.TestCase):
    def test_saves_a_table_that_later_jobs_load(self):
        table = Path(self.enterContext(tempfile.TemporaryDirectory())) / "table"
        environment = os.environ | {"WEFT_TUNING": str(table), "WEFT_LOG_LEVEL": "info"}
        printed = output(WEFT, "tune", "--device", "gpu", "--sizes", "512K:1M", "--passes", 1, env=environment)
        self.assertRegex(printed, r"size +one-shot +two-shot +bulk .*\n +512K( +[\d.]+){3} +one-shot ")
        self.assertRegex(table.read_text(), r"\Aweft-tuning 1\n(#.*\n)+gpu  2 ")
        later = run(WEFT, "bench", "all-reduce", "--device", "gpu", "--sizes", "1M", env=environment)
        self.assertEqual(later.returncode, 0, later.stderr)
        self.assertIn(f"takes the tuning table {table}", later.stderr)
