import fcntl
import os
import signal
import subprocess
import time
import unittest
from pathlib import Path

from built import WEFT, output, run


def shell(ranks, script):
    return [WEFT, "run", "-n", str(ranks), "--", "sh", "-c", script]


def alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Run(unittest.TestCase):
    def test_passes_on_output_and_gives_input_to_rank_0(self):
        result = run(*shell(3, 'echo "$WEFT_RANK/$WEFT_NRANKS $(cat)"; echo oops >&2'), input="hello")
        self.assertEqual(sorted(result.stdout.splitlines()), ["0/3 hello", "1/3 ", "2/3 "])
        self.assertEqual((result.stderr, result.returncode), ("oops\n" * 3, 0))

    def test_arguments_stay_text(self):
        words = ["-n", "--help", "a b", "", "$HOME;", "[x,y]", "--"]
        self.assertEqual(output(WEFT, "run", "-n", 1, "--", "printf", "%s\n", *words).splitlines(), words)

    def test_the_status_is_that_of_the_first_failure(self):
        result = run(*shell(3, "case $WEFT_RANK in 1) exit 7;; 2) sleep 1; echo noticed; exit 9;; esac"))
        self.assertEqual((result.returncode, result.stdout), (7, "noticed\n"))
        self.assertIn("rank 1 exited with status 7", result.stderr)

    def test_ranks_that_outlast_a_failure_are_ended(self):
        result = run(*shell(2, '[ $WEFT_RANK = 1 ] && kill -KILL $$; trap "" TERM; sleep 1000'))
        self.assertEqual(result.returncode, 128 + signal.SIGKILL)
        self.assertIn("rank 1 was ended by signal 9", result.stderr)

    def test_keep_going_lets_ranks_outlast_a_failure(self):
        script = "[ $WEFT_RANK = 1 ] && exit 7; sleep 5.5; echo alive"
        result = run(WEFT, "run", "-n", 2, "--keep-going", "--", "sh", "-c", script)
        self.assertEqual((result.returncode, result.stdout), (7, "alive\n"))

    def expect_nothing_left(self, script, processes_each, stop, status):
        with subprocess.Popen(shell(2, script), stdout=subprocess.PIPE, text=True, start_new_session=True) as job:
            started = [int(job.stdout.readline()) for _ in range(2 * processes_each)]
            self.assertTrue(all(map(alive, started)))
            stop(job)
            self.assertEqual(job.wait(60), status)
        limit = time.monotonic() + 10
        while status < 0 and any(map(alive, started)) and time.monotonic() < limit:
            time.sleep(0.01)
        self.assertEqual(list(filter(alive, started)), [])

    def test_an_interrupt_leaves_nothing_behind(self):
        stubborn = 'trap "" INT TERM; setsid sleep 100 & echo $!; echo $$; sleep 100'
        self.expect_nothing_left(stubborn, 2, lambda job: job.send_signal(signal.SIGINT), 130)
        polite = "sleep 100 & echo $!; echo $$; wait"
        self.expect_nothing_left(polite, 2, lambda job: os.killpg(job.pid, signal.SIGINT), 130)
        self.expect_nothing_left(polite, 2, lambda job: job.terminate(), 143)

    def test_a_launcher_that_is_killed_leaves_nothing_behind(self):
        script = "trap \"\" TERM; setsid sh -c 'echo $$; exec sleep 100' & echo $$; wait"
        self.expect_nothing_left(script, 2, lambda job: job.kill(), -signal.SIGKILL)
        self.expect_nothing_left(script, 2, lambda job: os.killpg(job.pid, signal.SIGKILL), -signal.SIGKILL)
        self.expect_nothing_left(script, 2, lambda job: job.send_signal(signal.SIGALRM), -signal.SIGALRM)

    def test_nothing_is_left_when_the_ranks_parent_is_killed(self):
        def kill_parent(job):
            os.kill(int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[0]), signal.SIGKILL)

        self.expect_nothing_left("sleep 100 & echo $!; echo $$; wait", 2, kill_parent, 128 + signal.SIGKILL)

    def test_a_stopped_process_in_its_group_gets_no_hang_up(self):
        # As under a batch system, the group has no parent in its session.
        script = 'sleep 100 & kill -STOP $!; sleep 0.2; "$@"; sleep 0.2; kill -KILL $!; wait $!; echo $?'
        printed = run("sh", "-c", script, "sh", *shell(2, "true"), start_new_session=True).stdout
        self.assertEqual(printed, f"{128 + signal.SIGKILL}\n")

    def test_user_signals_go_to_the_ranks(self):
        script = "sleep 100 & echo $!; echo $$; wait"
        self.expect_nothing_left(script, 2, lambda job: job.send_signal(signal.SIGUSR1), 128 + signal.SIGUSR1)
        self.expect_nothing_left('trap "exit 0" USR2; ' + script, 2, lambda job: job.send_signal(signal.SIGUSR2), 0)

    def test_a_rank_can_end_the_job_through_its_parent(self):
        self.assertEqual(run(*shell(2, "kill $PPID; exec sleep 100")).returncode, 128 + signal.SIGTERM)

    def test_a_full_standard_error_does_not_hold_it_up(self):
        reading, writing = os.pipe()
        self.addCleanup(os.close, reading)
        self.addCleanup(os.close, writing)
        os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
        self.assertEqual(subprocess.run(shell(2, "exit 3"), stderr=writing, timeout=20).returncode, 3)

    def test_closed_standard_streams_stay_closed_for_the_ranks(self):
        script = "[ ! -e /proc/$$/fd/1 ] && [ ! -e /proc/$$/fd/2 ] && { [ $WEFT_RANK = 0 ] || cat >/dev/null; }"
        self.assertEqual(run("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *shell(2, script)).returncode, 0)

    def test_goes_on_after_a_hang_up_under_nohup(self):
        command = ["nohup", *shell(2, "echo started; sleep 3")]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as job:
            job.stdout.readline()
            job.send_signal(signal.SIGHUP)
            self.assertEqual(job.wait(60), 0)

    def test_cleans_up_when_nobody_reads_its_output(self):
        script = "sleep 100 & echo $!; sleep 0.5; exit 3"
        with subprocess.Popen(shell(2, script), stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
            started = [int(job.stdout.readline()) for _ in range(2)]
            job.stdout.close()
            self.assertEqual(job.wait(60), 3)
        self.assertEqual(list(filter(alive, started)), [])

    def test_mistakes_are_named(self):
        for arguments, words in [
            ("run -n 2 -- no-such-program", "no-such-program"),
            ("run -n 0 -- true", "--ranks"),
            ("run -n two -- true", "two"),
            ("run -n 2", "command after --"),
            ("run -n 2 --verbos -- true", "--verbos"),
            ("rnu", "rnu"),
        ]:
            result = run(WEFT, *arguments.split())
            self.assertNotEqual(result.returncode, 0, arguments)
            self.assertIn(words, result.stderr)
