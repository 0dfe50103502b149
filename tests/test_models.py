"""Checks the models in models/ with spin, and that each of their planted bugs is found."""

import re
import tempfile
import unittest

from built import ROOT, output


class Models(unittest.TestCase):
    def search(self, model, *switches):
        with tempfile.TemporaryDirectory() as folder:
            output("spin", *switches, "-a", model, cwd=folder)
            output("gcc", "-w", "-DSAFETY", "-o", "pan", "pan.c", cwd=folder)
            return output("./pan", "-w21", cwd=folder)

    def check(self, name):
        model = ROOT / "models" / name
        report = self.search(model)
        self.assertIn("errors: 0", report)
        self.assertNotRegex(report, "Search not completed|depth too small")
        bugs = re.findall(r"^//   (-D\w+)", model.read_text(), re.MULTILINE)
        self.assertTrue(bugs)
        for bug in bugs:
            self.assertIn("errors: 1", self.search(model, bug), bug)

    def test_agreement(self):
        self.check("agreement.pml")

    def test_fifo(self):
        self.check("fifo.pml")
