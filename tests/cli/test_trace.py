"""WEFT_TRACE, and the ranges for NVTX."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import unittest
from collections import defaultdict
from pathlib import Path

from built import BUILD, HAS_CUDA, ROOT, WEFT, needs_gpu, output, run

EXAMPLE = BUILD / "bin/example_all_reduce"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
IN_NAMESPACES = ["unshare", "--map-root-user", "--mount", "--uts"]
needs_namespaces = unittest.skipUnless(run(*IN_NAMESPACES, "true").returncode == 0, "it needs namespaces")


def scene(name):
    return [sys.executable, str(ROOT / "tests/cli/traced.py"), str(BUILD / "lib/weft/libnccl.so.2"), name]


def tracks_in(events):
    """Each track's events but for its names, in the order of time, by the team's name and the rank's."""
    teams = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    ranks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    tracks = defaultdict(list)
    for each in sorted((each for each in events if each["ph"] != "M"), key=lambda each: each["ts"]):
        tracks[teams[each["pid"]], ranks[each["tid"]]].append(each)
    return tracks


def calls_in(events):
    return [(each["name"], each["args"]) for each in events if each["ph"] == "B"]


def counts_in(events):
    return sorted(arguments["count"] for _, arguments in calls_in(events))


def phases_in(events):
    return "".join(each["ph"] for each in events)


class Traced(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.file = self.folder / "trace.json"
        self.environment = os.environ | {"WEFT_TRACE": str(self.file), "CUDA_VISIBLE_DEVICES": ""}

    def read(self):
        return [{"name": ""} | each for each in json.loads(self.file.read_bytes())]

    def trace(self, *command, **variables):
        output(*command, env=self.environment | variables)
        return self.read()


class Events(Traced):
    def test_has_a_track_for_each_rank_of_each_team_with_each_call(self):
        events = self.trace(*scene("each_kind"))
        self.assertEqual((events[0]["name"], events[0]["args"]["format"]), ("weft_trace", 1))
        tracks = tracks_in(events)
        self.assertEqual(len(tracks), 3)
        for (team, rank), track in tracks.items():
            self.assertRegex(team, r"^team [0-9a-f]{8}, (2 ranks|1 rank) on the CPU$")
            self.assertRegex(rank, r"^rank [01], process \d+ on ")
            if "1 rank" in team:
                self.assertEqual(counts_in(track), [8])
                continue
            message, peer = ("send", 1) if rank.startswith("rank 0") else ("recv", 0)
            expected = [
                ("allReduce", {"number": 1, "count": 3, "type": "Float32", "op": "Sum", "algorithm": "mirror"}),
                ("reduce", {"number": 2, "count": 4, "type": "Int32", "op": "Max", "root": 1, "algorithm": "mirror"}),
                ("allGather", {"number": 3, "count": 20, "type": "UInt8", "algorithm": "mirror"}),
                (message, {"number": 1, "count": 24, "type": "UInt8", "peer": peer}),
                (message, {"number": 2, "count": 28, "type": "UInt8", "peer": peer}),
            ]
            self.assertEqual((calls_in(track), phases_in(track)), (expected, "BEBEBEBBEE"))
            self.assertAlmostEqual(track[0]["ts"] / 1e6, time.time(), delta=600)

    def test_numbers_the_hosts_own_collectives_too_and_follows_a_split(self):
        program = self.folder / "uneven"
        linking = [f"-L{BUILD}/lib", "-lweft", f"-Wl,-rpath,{BUILD}/lib"]
        output("g++", "-std=c++17", f"-I{ROOT}/include", ROOT / "tests/cli/uneven.cc", "-o", program, *linking)
        whole, part = map(calls_in, tracks_in(self.trace(program)).values())
        uneven = ("allToAllV", {"number": 2, "count": 5, "type": "Int32", "algorithm": "send-recv"})
        self.assertEqual(whole, [("allocate or registerBuffer", {"number": 1}), uneven, ("split", {"number": 3})])
        self.assertEqual(part, [("barrier", {"number": 1, "algorithm": "one-shot"})])

    def test_processes_on_several_hosts_write_one_file(self):
        on_own_host = ["sh", "-c", f"WEFT_HOSTID=$((WEFT_RANK / 2)) exec {shlex.quote(str(EXAMPLE))}"]
        tracks = tracks_in(self.trace(WEFT, "run", "-n", 4, "--", *on_own_host, WEFT_IB_DISABLE="1"))
        self.assertEqual(len({team for team, _ in tracks}), 1)
        self.assertEqual(sorted(rank[:6] for _, rank in tracks), [f"rank {rank}" for rank in range(4)])
        self.assertEqual([counts_in(track) for track in tracks.values()], [[1_000_000]] * 4)

    def test_ranks_that_write_at_once_lose_nothing(self):
        tracks = tracks_in(self.trace(WEFT, "run", "-n", 3, "--", *scene("many_calls")))
        numbers = [[arguments["number"] for _, arguments in calls_in(track)] for track in tracks.values()]
        self.assertEqual(numbers, [list(range(1, 2001))] * 3)

    def test_a_wide_batch_is_not_nested_deeper_than_viewers_go(self):
        [track] = tracks_in(self.trace(*scene("wide_batch"))).values()
        self.assertEqual(phases_in(track), "B" * 16 + "i" * 24 + "E" * 16)

    def test_a_fault_is_an_instant_on_each_rank(self):
        tracks = tracks_in(self.trace(*scene("mismatch")))
        faults = [[each["args"] for each in track if each["ph"] == "i"] for track in tracks.values()]
        self.assertEqual([len(each) for each in faults], [1, 1])
        for [fault] in faults:
            self.assertEqual(fault["code"], "InvalidUsage")
            self.assertIn("allReduce(count 2, Float32, Sum)", fault["message"])

    def test_a_killed_job_leaves_the_call_that_it_hung_in(self):
        with subprocess.Popen(scene("hang"), env=self.environment) as job:
            limit = time.monotonic() + 60
            while time.monotonic() < limit and not (self.file.exists() and b'"count":2' in self.file.read_bytes()):
                time.sleep(0.01)
            job.kill()
        self.assertEqual(sorted(map(phases_in, tracks_in(self.read()).values())), ["BE", "BEB"])

    @needs_namespaces
    def test_escapes_text_from_outside(self):
        [(_, rank)] = tracks_in(self.trace(*IN_NAMESPACES, *scene("odd_host_name")))
        self.assertTrue(rank.endswith(' on a"b\\c?\ufffd\u00e9'), rank)


@needs_gpu
class GpuEvents(Traced):
    def test_has_the_calls_that_are_launched_and_those_that_are_captured(self):
        command = [WEFT, "bench", "all-reduce", "--device", "gpu", "--sizes", "4M"]
        tracks = tracks_in(self.trace(*command, CUDA_VISIBLE_DEVICES="0"))
        measured = [calls_in(track) for track in tracks.values() if counts_in(track).count(2 << 20) > 20]
        self.assertEqual(len(measured), 2)
        self.assertEqual(*measured)


class Jobs(Traced):
    def test_a_new_job_replaces_the_file(self):
        self.file.write_text("anything " * 2000)
        for launcher in [[], [], [WEFT, "run", "-n", 1, "--"], [WEFT, "run", "-n", 1, "--"]]:
            self.assertEqual(counts_in(self.trace(*launcher, *scene("one_call"))), [1])

    def test_processes_of_one_job_keep_each_others_events_even_one_after_the_other(self):
        def torchrun(agent, rank):
            file = f"/tmp/torchelastic_{agent}/none_x/attempt_0/{rank}/error.json"
            return {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_ERROR_FILE": file}

        for variables in [
            lambda job, _: {"WEFT_JOB": f"secret {job}"},
            torchrun,
            lambda job, _: {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": job},
            lambda job, _: {"SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": job},
        ]:
            for job, rank, expected in [("1", 0, [1]), ("1", 1, [1, 1]), ("2", 0, [1])]:
                self.assertEqual(counts_in(self.trace(*scene("one_call"), **variables(job, rank))), expected)
                self.assertNotIn("secret", self.file.read_text())

    def test_a_forked_child_adds_its_own_teams(self):
        tracks = tracks_in(self.trace(*scene("fork")))
        self.assertEqual(sorted(map(counts_in, tracks.values())), [[1, 3], [2]])

    def test_a_child_that_outlives_its_job_does_not_keep_the_trace(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(scene("orphan"), env=self.environment, **pipes) as job:
            self.assertEqual((job.stdout.readline(), job.wait(60)), (b"forked\n", 0))
            self.assertEqual(counts_in(self.trace(*scene("one_call"))), [1])


class Trouble(Traced):
    def test_a_bad_path_is_an_error_when_the_team_forms(self):
        os.mkfifo(self.folder / "pipe")
        for name, words in [("none/trace.json", "No such file"), (".", "Is a directory"), ("pipe", "a regular file")]:
            result = run(EXAMPLE, env=self.environment | {"WEFT_TRACE": f"{self.folder}/{name}"})
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertRegex(result.stderr, f'WEFT_TRACE is "{self.folder}/{name}", but must be .*{words}')

    def test_words_for_on_and_off_are_no_file_names(self):
        for word in ["0", "Off", "none"]:
            output(EXAMPLE, env=self.environment | {"WEFT_TRACE": word}, cwd=self.folder)
        result = run(EXAMPLE, env=self.environment | {"WEFT_TRACE": "1"}, cwd=self.folder)
        self.assertIn('WEFT_TRACE is "1", but must be the name of a file', result.stderr)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_the_benchmark_says_that_it_is_traced(self):
        result = run(WEFT, "bench", "all-reduce", "--sizes", "4M", env=self.environment)
        self.assertEqual((result.returncode, result.stderr.count("WEFT_TRACE is set, which slows")), (0, 1))

    def test_the_others_learn_of_one_ranks_bad_path(self):
        script = f'[ "$WEFT_RANK" = 1 ] && WEFT_TRACE={self.folder}/none/x; {EXAMPLE} 2>{self.folder}/"$WEFT_RANK"'
        self.assertEqual(run(WEFT, "run", "-n", 2, "--", "sh", "-c", script, env=self.environment).returncode, 1)
        self.assertIn("rank 1 could not join the team: WEFT_TRACE is", (self.folder / "0").read_text())

    def expect_early_end(self, result, reason):
        self.assertEqual((result.returncode, result.stderr.count("goes on without its trace")), (0, 1), result.stderr)
        [track] = tracks_in(self.read()).values()
        self.assertGreater(len(calls_in(track)), 50)
        self.assertEqual(track[-1]["name"], "end of the trace")
        self.assertIn(reason, track[-1]["args"]["reason"])

    def on_small_disk(self, before, after):
        disk = self.folder / "disk"
        disk.mkdir()
        script = f"mount -t tmpfs -o size=64k none {disk} && cd {disk} && {before}; "
        script += f"{shlex.join(scene('many_calls'))} && {after}"
        return run(*IN_NAMESPACES, "sh", "-c", script, env=self.environment | {"WEFT_TRACE": "trace.json"})

    @needs_namespaces
    def test_a_disk_that_fills_ends_only_the_trace(self):
        self.expect_early_end(self.on_small_disk("true", f"cp trace.json {self.file}"), "No space left")

    @needs_namespaces
    def test_a_disk_that_is_full_does_not_stop_the_job(self):
        result = self.on_small_disk("head -c 65536 /dev/zero >other", "true")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stderr, "goes on without its trace.*No space left")

    def test_a_limit_on_the_size_of_files_ends_only_the_trace(self):
        self.expect_early_end(run(*scene("file_size_limit"), env=self.environment), "File too large")


@unittest.skipUnless(HAS_CUDA and (TOOLKIT / "nvtx3").exists(), "it needs a build with CUDA, and NVTX")
class Nvtx(Traced):
    def test_a_profiler_sees_each_call_as_a_range(self):
        tool = self.folder / "tool.so"
        output("g++", "-shared", "-fPIC", "-isystem", TOOLKIT, ROOT / "tests/cli/nvtx_tool.cc", "-o", tool)
        environment = self.environment | {"NVTX_INJECTION64_PATH": str(tool), "WEFT_TRACE": ""}
        lines = output(*scene("each_kind"), env=environment).splitlines()
        self.assertEqual(lines.count("push Weft reduce(count 4, Int32, Max, root 1) #2"), 2)
        self.assertEqual(lines.count("push Weft send(count 28, UInt8) with rank 1 #2"), 1)
        self.assertEqual((len(lines), lines.count("pop Weft")), (22, 11))
