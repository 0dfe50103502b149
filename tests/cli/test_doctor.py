"""`weft doctor`, alone and as the ranks of a launcher. Hosts and NICs are pretended."""

import json
import os
import resource
import shlex
import socket
import tempfile
import unittest
from pathlib import Path

from built import BUILD, HAS_CUDA, WEFT, needs_gpu, run

# What the tests' own host has or lacks must not show.
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("WEFT_", "NCCL_", "MSCCLPP_"))}
CLEAN["WEFT_TUNING"] = "none"
PLAIN = CLEAN | {"WEFT_SOCKET_IFNAME": "=lo", "CUDA_VISIBLE_DEVICES": "", "WEFT_IBV_SO": "/nonexistent/verbs.so"}
MODEL = {"WEFT_IBV_SO": str(BUILD / "lib/libnic_model.so")}
TWO_ON_A_HOST = "export WEFT_HOSTID=$((WEFT_RANK / 2))"
ONE_ON_A_HOST = "export WEFT_HOSTID=$WEFT_RANK"


def doctor(*options, ranks=0, prepare="true", limit=None, **variables):
    """With `ranks`, under a launcher, where each runs the shell command `prepare` first."""
    command = [str(WEFT), "doctor", *options]
    if ranks:
        command = [WEFT, "run", "-n", ranks, "--", "sh", "-c", f"{prepare}; exec {shlex.join(command)}"]
    return run(*command, env=PLAIN | variables, preexec_fn=limit)


def on_rank(rank, assignment):
    return f'if [ "$WEFT_RANK" = {rank} ]; then export {assignment}; fi'


def transports_in(report):
    return {(each["transport"], each["count"], each["tried"], each["error"]) for each in report["pairs"]}


def about(topic, findings):
    return [each for each in findings if each["topic"] == topic]


class Doctor(unittest.TestCase):
    def report(self, **arguments):
        result = doctor("--json", **arguments)
        self.assertTrue(result.stdout, result.stderr)
        report = json.loads(result.stdout)
        self.assertEqual((report["version"], result.returncode), (1, 1 if report["problems"] else 0))
        return report


class Alone(Doctor):
    def test_gives_the_verdict_first_and_then_what_it_found(self):
        result = doctor()
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        self.assertEqual(result.stdout.splitlines()[0], "all is well: data arrives intact over shared memory")
        for words in [
            "shared memory on the CPU: 1 pair, all tried, ok\n    0 with 1\n    because they are on one host",
            r"GPUs +there is no GPU to use",
            r"InfiniBand +no NIC: .*WEFT_IBV_SO",
            r"interface +lo: 127\.0\.0\.1.*, chosen for other hosts",
            rf"cores +{len(os.sched_getaffinity(0))} of \d+ allowed",
            rf"open files +{resource.getrlimit(resource.RLIMIT_NOFILE)[1]}\n +locked memory .*\n +ptrace scope ",
        ]:
            self.assertRegex(result.stdout, words)

    def test_names_every_wrong_setting(self):
        wrong = {
            "WEFT_TIMEOUT": "soon",
            "WEFT_ALGORITHM": "ring",
            "WEFT_PEER_MAPPING": "2",
            "WEFT_TCP_STREAMS": "99",
            "WEFT_IB_QUEUE_DEPTH": "1000",
            "WEFT_SOCKET_IFNAME": "=none",
            "WEFT_TRACE": "/nonexistent/trace.json",
            "WEFT_TUNING": "/nonexistent/tuning",
            "MSCCLPP_LOG_LEVEL": "loud",
        }
        report = self.report(**wrong)
        self.assertEqual((report["verdict"], report["pairs"]), ("9 problems found", []))
        starts = [each["what"].partition(",")[0] for each in report["problems"]]
        self.assertCountEqual(starts, [f'{name} is "{value}"' for name, value in wrong.items()])

    def test_corrects_misspelt_names_and_prints_no_secret(self):
        variables = {"WEFT_SECRET": "hush1", "WEFT_SECERT": "hush2", "weft_timeout": "9", "WEFT_COLOUR": "hush3"}
        report = self.report(**variables)
        fixes = [each["fix"] for each in report["problems"]]
        self.assertEqual(fixes, ["rename it to WEFT_SECRET", "rename it to WEFT_TIMEOUT"])
        self.assertIn("WEFT_COLOUR", about("settings", report["notes"])[0]["what"])
        result = doctor(ranks=2, prepare="export WEFT_JOB=hush$WEFT_JOB", **variables)
        self.assertIn("problem on ranks 0-1: WEFT_SECERT is set", result.stdout)
        self.assertIn("WEFT_SECRET=(hidden)", result.stdout)
        self.assertNotIn("hush", json.dumps(report) + result.stdout + result.stderr)

    def test_lists_nccls_variables_that_have_no_effect(self) -> None:
        conf = Path(self.enterContext(tempfile.TemporaryDirectory()), "nccl.conf")
        conf.write_text("NCCL_ALGO=Ring\nNCCL_IB_TC=106\nNCCL_MAX_CTAS=4\nNCCL_IB_SL 3\n")
        report = self.report(
            NCCL_CONF_FILE=str(conf), NCCL_PROTO="LL", NCCL_SOCKET_IFNAME="eth", NCCL_IB_TIMEOUT="long"
        )
        self.assertEqual(
            [each["what"] for each in about("settings", report["notes"])],
            [
                "NCCL_ALGO is set, but has no effect: Weft does not read it",
                "NCCL_IB_TIMEOUT is set, but has no effect: its value leaves the default as it is",
                "NCCL_PROTO is set, but has no effect: Weft does not read it",
                "NCCL_SOCKET_IFNAME is set, but has no effect: WEFT_SOCKET_IFNAME overrides it",
            ],
        )
        problems = [each["what"] for each in report["problems"]]
        self.assertEqual(problems, [f"line 4 of {conf} is not of the form NAME=value"])

    def test_nccls_variables_turn_off_peer_mapping(self) -> None:
        for variable, value in [("NCCL_P2P_DISABLE", "1"), ("NCCL_P2P_LEVEL", "LOC")]:
            report = self.report(**{variable: value})
            self.assertEqual([each["transport"] for each in report["pairs"]], ["Unix socket"])

    def test_leaves_a_jobs_address_and_trace_alone(self):
        trace = Path(self.enterContext(tempfile.TemporaryDirectory()), "trace.json")
        trace.write_text("[]")
        server = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        server.setblocking(False)
        report = self.report(WEFT_COMM_ID=f"127.0.0.1:{server.getsockname()[1]}", WEFT_TRACE=str(trace))
        self.assertEqual((report["problems"], trace.read_text()), ([], "[]"))
        self.assertRaises(BlockingIOError, server.accept)

    def test_follows_the_settings_that_change_the_transport(self):
        report = self.report(WEFT_PEER_MAPPING="off")
        self.assertEqual((transports_in(report), report["problems"]), ({("Unix socket", 1, 1, None)}, []))
        self.assertIn("WEFT_PEER_MAPPING", report["pairs"][0]["reason"])
        [note] = about("limits", self.report(WEFT_CROSS_MEMORY_ATTACH="off")["notes"])
        self.assertIn("without cross-memory attach", note["what"])

    def test_lists_nics_and_says_what_is_wrong_with_them(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "mlx5_1/device").mkdir(parents=True)
        (folder / "mlx5_1/device/numa_node").write_text("3\n")
        report = self.report(**MODEL, NIC_MODEL=f"link=roce,sysfs={folder}", WEFT_HCA_DEVICES="mlx5_1,mlx5_7")
        nics = report["hosts"][0]["nics"]
        self.assertEqual(
            [(nic["name"], nic["allowed"], nic["numa_node"], nic["port"] is not None) for nic in nics],
            [("mlx5_0", False, None, False), ("mlx5_1", True, 3, True), ("mlx5_7", True, None, False)],
        )
        self.assertIn("port 1, RoCE", nics[1]["port"])
        [problem] = about("nic", report["problems"])
        self.assertIn('no NIC "mlx5_7"', problem["what"])
        self.assertIn("WEFT_HCA_DEVICES", problem["fix"])
        self.assertIn("mlx5_0 port 1 is down; check its cable", doctor(**MODEL, NIC_MODEL="down=1").stdout)

    def test_says_which_nic_it_chooses_and_why_not_a_faster_one(self):
        nics = {"NIC_MODEL": "nics=3,speeds=100:200:400", "WEFT_HCA_DEVICES": "mlx5_0,mlx5_1"}
        [choice] = self.report(**MODEL, **nics)["nic_choices"]
        self.assertEqual(
            [(nic["name"], nic["chosen"]) for nic in choice["nics"]],
            [("mlx5_1", True), ("mlx5_0", False), ("mlx5_2", False)],
        )
        text = doctor(**MODEL, **nics).stdout
        self.assertIn("NICs for ranks 0-1\n  mlx5_1: chosen, at 200 Gb/s. ", text)
        self.assertRegex(text, r"note: mlx5_2: .*\n  fix: .*WEFT_HCA_DEVICES")

    def test_a_mode_that_the_nic_lacks_is_a_problem(self):
        [problem] = self.report(**MODEL, NIC_MODEL="mlx5=0", WEFT_IBV_MODE="device")["problems"]
        self.assertRegex(problem["what"], "reached over TCP, since .*mode Device")

    def test_says_how_to_raise_limits_that_are_too_low(self):
        def lower():
            resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))

        # Root may lock any memory, but not in a namespace of its own.
        confine = ["unshare", "--map-root-user"] if os.geteuid() == 0 else []
        if run(*confine, "true").returncode != 0:
            self.skipTest("as root it needs a user namespace")
        result = run(*confine, WEFT, "doctor", env=PLAIN | MODEL, preexec_fn=lower)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, "may open only 200 files\n  fix: .*ulimit -n")
        self.assertRegex(result.stdout, "may lock only 64 KiB.*\n  fix: .*ulimit -l unlimited")

    def test_a_driver_without_a_gpu_is_a_problem_unless_the_gpus_are_hidden(self):
        confine = ["unshare", "--map-root-user", "--mount"]
        if run(*confine, "true").returncode != 0:
            self.skipTest("it needs a mount namespace")
        script = "mount --rbind /dev /mnt && mount -t tmpfs none /dev && ln -s /mnt/null /mnt/urandom /mnt/shm /dev"
        script += f" && touch /dev/nvidiactl && exec {shlex.quote(str(WEFT))} doctor"
        for visible, is_problem in [("0,1", True), ("", False), ("-1", False)]:
            result = run(*confine, "sh", "-c", script, env=PLAIN | {"CUDA_VISIBLE_DEVICES": visible})
            self.assertEqual("has NVIDIA's driver" in result.stdout, is_problem, result.stdout + result.stderr)

    def test_a_launcher_that_weft_does_not_know_is_a_problem(self):
        [problem] = self.report(PMI_SIZE="4")["problems"]
        self.assertIn("Weft does not know that launcher", problem["what"])


class UnderALauncher(Doctor):
    def test_tries_the_pairs_within_and_between_hosts(self):
        report = self.report(ranks=4, prepare=TWO_ON_A_HOST)
        self.assertEqual(report["verdict"], "all is well: data arrives intact over shared memory and TCP")
        peers = {each["transport"]: each["peers"] for each in report["pairs"]}
        self.assertEqual(peers, {"shared memory": {"0": "1", "2": "3"}, "TCP": {"0": "2-3", "1": "2-3"}})
        [hosts] = report["hosts"]
        self.assertEqual([each["first_rank"] for each in hosts["members"]], [0, 2])

    def test_finds_the_hosts_that_cannot_use_infiniband(self):
        prepare = f"{ONE_ON_A_HOST}; {on_rank(2, 'NIC_MODEL=down=1')}; {on_rank(3, 'NIC_MODEL=link=roce')}"
        report = self.report(ranks=4, prepare=prepare, **MODEL)
        self.assertEqual(transports_in(report), {("InfiniBand", 1, 1, None), ("TCP", 3, 3, None), ("TCP", 2, 2, None)})
        self.assertEqual({each["ranks"] for each in about("nic", report["problems"])}, {"2"})
        fallbacks = {each["what"].rpartition(", ")[2]: each["ranks"] for each in about("transport", report["problems"])}
        self.assertEqual(
            fallbacks, {"and only one has an RDMA NIC in use": "0-3", "with NICs on different fabrics": "0-1,3"}
        )

    def test_a_transport_that_fails_is_named_with_a_fix_and_the_rest_are_still_tried(self):
        prepare = f"{TWO_ON_A_HOST}; {on_rank(3, 'NIC_MODEL=memlock=100000')}"
        report = self.report(ranks=4, prepare=prepare, **MODEL)
        self.assertIn(("shared memory", 2, 2, None), transports_in(report))
        [problem] = about("transport", report["problems"])
        self.assertIn("InfiniBand fails between CPU ranks: ", problem["what"])
        self.assertIn("could not register", problem["what"])
        self.assertIn("ulimit -l", problem["fix"])

    def test_names_the_rank_whose_settings_are_wrong_or_differ(self):
        [problem] = self.report(ranks=3, prepare=on_rank(2, "WEFT_TCP_STREAMS=0"))["problems"]
        self.assertEqual((problem["topic"], problem["ranks"]), ("settings", "2"))
        [problem] = self.report(ranks=3, prepare=on_rank(2, "WEFT_ALGORITHM=bulk"))["problems"]
        self.assertEqual(problem["what"], "no team forms on the CPU: rank 0 and rank 2 differ in WEFT_ALGORITHM")

    def test_rank_0_reports_even_if_the_ranks_cannot_meet(self):
        report = self.report(WEFT_RANK="0", WEFT_NRANKS="2", WEFT_COMM_ID="absent0:127.0.0.1:29400")
        [problem] = report["problems"]
        self.assertRegex(problem["what"], "^the ranks cannot reach each other: .*absent0")
        self.assertEqual(len(report["hosts"]), 1)

    def test_a_rank_that_cannot_meet_the_others_does_not_end_the_job(self):
        result = doctor(WEFT_RANK="1", WEFT_NRANKS="2", WEFT_COMM_ID="absent0:127.0.0.1:29400", WEFT_ALGORITHM="ring")
        self.assertEqual((result.returncode, result.stdout), (0, ""))
        self.assertRegex(result.stderr, '(?s)rank 1 cannot report to rank 0: .*WEFT_ALGORITHM is "ring"')

    def test_a_large_job_gets_a_sample_and_a_short_report(self):
        def to_one_core():
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

        text = doctor(ranks=18, prepare=TWO_ON_A_HOST).stdout
        self.assertIn("shared memory on the CPU: 9 pairs, all tried, ok", text)
        self.assertIn("TCP on the CPU: 144 pairs, 63 tried, ok", text)
        self.assertIn("9 hosts like the first of", text)
        self.assertLess(len(text.splitlines()), 50)
        self.assertIn("2 ranks on a host share 1 core", doctor(ranks=2, limit=to_one_core).stdout)


@unittest.skipUnless(HAS_CUDA, "it needs a build with CUDA")
class OnTheDriverModel(Doctor):
    """tests/gpu_model/control.hpp explains the links."""

    def report(self, links, nvml="nvml_model", **arguments):
        preloaded = " ".join(
            str(BUILD / f"lib/lib{name}.so") for name in ("gpu_model", "weft_on_gpu_model", nvml) if name
        )
        visible = ",".join(str(gpu) for gpu in range(len(links.split(","))))
        return super().report(LD_PRELOAD=preloaded, GPU_MODEL_LINKS=links, CUDA_VISIBLE_DEVICES=visible, **arguments)

    def routes_in(self, report):
        groups = [each for each in report["pairs"] if each["device"] == "gpu"]
        self.assertEqual({(each["error"], each["count"] - each["tried"]) for each in groups}, {(None, 0)})
        return {(each["transport"], each["reason"].split(", ", 1)[1]): each["peers"] for each in groups}

    def test_gives_the_route_of_each_pair(self):
        report = self.report("XNPP,NXPP,PPXN,PPNX", GPU_MODEL_DRIVER="12020")
        self.assertEqual(report["problems"], [])
        self.assertEqual(
            self.routes_in(report),
            {
                ("CUDA IPC", "and map each other's memory over NVLink"): {"0": "1", "2": "3"},
                ("CUDA IPC", "and map each other's memory over PCIe, which has no atomics"): {"0": "2-3", "1": "2-3"},
            },
        )
        self.assertIsNone(report["hosts"][0]["gpus"][0]["mps"])

    def test_says_what_keeps_a_pair_from_its_fastest_route(self):
        report = self.report("XD-,PXP,-PX")
        [lost] = about("transport", report["problems"])
        self.assertRegex(lost["what"] + lost["fix"], "host memory.*has lost data.*ACS")
        self.assertEqual([transport for transport, _ in self.routes_in(report)], 3 * ["host memory"])

        report = self.report("XD-,PXP,-PX", WEFT_SHARED_MEMORY="off")
        lost, without = sorted(about("transport", report["problems"]), key=lambda each: "lost" not in each["what"])[:2]
        self.assertRegex(lost["what"] + lost["fix"], "Unix socket.*has lost data.*ACS")
        self.assertRegex(without["what"] + without["fix"], "Unix socket.*no peer access.*nvidia-smi topo")
        self.assertEqual(len(self.routes_in(report)), 3)

    def test_says_why_a_nic_does_not_reach_a_gpu(self):
        report = self.report("XN,NX", **MODEL, NIC_MODEL="nics=1,dmabuf=0,peermem=0")
        [choice] = report["nic_choices"]
        self.assertEqual([(nic["chosen"], nic["gpu_direct"]) for nic in choice["nics"]], [(True, False)])
        self.assertRegex(about("nic", report["notes"])[0]["fix"], "nvidia-peermem")

    def test_says_what_nccls_settings_for_peer_access_cost(self):
        for variable, value in (("NCCL_P2P_LEVEL", "NVL"), ("NCCL_P2P_DISABLE", "1")):
            [note] = about("transport", self.report("XP,PX", **{variable: value})["notes"])
            self.assertRegex(note["fix"], f"unset .*{variable}")

    def test_says_what_hidden_gpus_cost(self):
        one_each = {"ranks": 2, "prepare": "export CUDA_VISIBLE_DEVICES=$WEFT_RANK"}
        [(_, reason)] = self.routes_in(self.report("XN,NX", NCCL_P2P_LEVEL="NVL", **one_each))
        self.assertIn("over NVLink", reason)
        [problem] = self.report("XN,NX", nvml=None, NCCL_P2P_LEVEL="NVL", **one_each)["problems"]
        self.assertIn("unset WEFT_PEER_LEVEL", problem["fix"])
        report = self.report("XN,NX", nvml=None, **one_each)
        [note] = about("transport", report["notes"])
        self.assertRegex(note["what"] + note["fix"], "without atomics.*CUDA_VISIBLE_DEVICES")
        [problem] = self.report("XN,NX", GPU_MODEL_ISOLATED="1", **one_each)["problems"]
        self.assertRegex(problem["what"] + problem["fix"], "cannot open the memory.*--gpu-bind=none")


class OnAGpu(unittest.TestCase):
    @needs_gpu
    def test_lists_the_gpus_and_tries_them(self):
        report = json.loads(run(WEFT, "doctor", "--json").stdout)
        self.assertTrue(report["hosts"][0]["gpus"][0]["name"])
        self.assertEqual({each["error"] for each in report["pairs"] if each["device"] == "gpu"}, {None})
