"""`weft status`, on a job across network namespaces."""

import json
import os
import shutil
import tempfile
import time
import unittest

from built import BUILD, WEFT, run
from chaos.rig import Rig


class Status(unittest.TestCase):
    def setUp(self):
        self.rig = self.enterContext(Rig(BUILD, "cpu", heartbeat=60, timeout=60))
        self.workers = self.rig.start([0, 0, 1, 1])
        self.rig.form(self.workers)
        self.rig.expect("a team", lambda: self.rig.works(self.workers))

    def ask(self, *arguments, weft=(WEFT,)):
        return run(*self.rig.network.hosts[0].enter, *weft, "status", *arguments)

    def expect_verdict(self, pattern, *arguments):
        limit = time.monotonic() + 30
        while True:
            result = self.ask(*arguments)
            try:
                self.assertRegex(result.stdout.partition("\n")[0], pattern, result.stderr + self.rig.story())
                return result.stdout
            except AssertionError:
                if time.monotonic() > limit:
                    raise

    def test_tells_a_running_job_from_a_stalled_and_a_frozen_rank(self):
        self.expect_verdict(r"^the team is running, at collective \d+$")
        lost = self.ask("--json", weft=("sh", "-c", 'exec "$0" "$@" >/dev/full', WEFT))
        self.assertEqual(lost.returncode, 1)
        self.assertIn("No space left on device", lost.stderr)

        self.workers[3].order("stall")
        text = self.expect_verdict(
            r"^rank 3 has not entered all-reduce \d+; the other 3 wait for it \(in team ", os.getpid()
        )
        self.assertIn(f"rank 3, process {self.workers[3].process.pid} on ", text)
        report = json.loads(self.ask("--json", self.workers[1].process.pid).stdout)
        [team] = report["teams"]
        self.assertEqual((report["version"], report["verdict"]), (1, text.splitlines()[0]))
        self.assertEqual((team["state"], team["culprits"], team["device"]), ("waiting", [3], "cpu"))
        self.assertEqual([rank["process"] for rank in team["ranks"]], [each.process.pid for each in self.workers])
        self.assertTrue(team["ranks"][0]["waits"] and not team["ranks"][3]["waits"])
        self.assertRegex(team["ranks"][0]["calls"][-1]["call"], r"^allReduce\(count \d+, Int32")

        self.workers[3].freeze()
        self.expect_verdict(r"^rank 3 does not answer, so it is frozen or cut off; the other 3 wait for it \(in team ")
        self.workers[3].thaw()
        self.workers[3].order("resume")
        self.expect_verdict(r"^the team is running")

    def test_refuses_other_users_and_processes_without_a_team(self):
        # Another user may not be able to enter the build's folder.
        folder = self.enterContext(tempfile.TemporaryDirectory())
        os.chmod(folder, 0o755)
        for file in [WEFT, *BUILD.glob("lib/libweft.so*")]:
            shutil.copy(file, folder)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        other = [*nobody, "env", f"LD_LIBRARY_PATH={folder}", f"{folder}/weft"]
        for result, words in [
            (self.ask(self.workers[0].process.pid, weft=other), "belongs to another user"),
            (self.ask(weft=other), "no process of this user on this host has a team"),
            (self.ask(self.rig.network.switch.keeper.pid), "nor one below it has a team"),
            (self.ask(2**31 - 1), "there is no process"),
        ]:
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(words, result.stderr)
