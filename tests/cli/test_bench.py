import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from built import BUILD, WEFT, needs_gpu, output, run

BENCH = [WEFT, "bench", "all-reduce"]


COLLECTIVES = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "reduce", "gather", "scatter"]
COLLECTIVES += ["send-recv", "barrier"]


def measure(arguments, collectives="all-reduce", launcher=(), **options):
    return json.loads(output(*launcher, WEFT, "bench", *collectives.split(), "--json", *arguments.split(), **options))


def sizes_in(results):
    return {result["collective"]: [row["bytes"] for row in result["rows"]] for result in results}


def on_two_hosts():
    return [WEFT, "run", "-n", 2, "--", "sh", "-c", 'WEFT_HOSTID=$WEFT_RANK exec "$@"', "sh"]


class Bench(unittest.TestCase):
    def test_prints_a_table_that_names_the_hardware(self):
        lines = output(*BENCH, "-n", 3, "--device", "CPU", "--sizes", "1k:4KiB").splitlines()
        self.assertRegex(lines[0], r"3 ranks on .+, \d+ logical cores")
        self.assertEqual([line.split()[0] for line in lines[-4:]], ["size", "1K", "2K", "4K"])

    def test_runs_beside_mpi(self):
        result = measure("-n 2 --against mpi --sizes 4:256K --factor 256 --registered")
        self.assertEqual([row["bytes"] for row in result["rows"]], [4, 1024, 262144])
        self.assertEqual((result["device"], result["buffers"], result["mean_ratio"]), ("cpu", "registered", None))
        self.assertIn("MPI", result["peer"])
        for row in result["rows"]:
            self.assertAlmostEqual(row["ratio"], row["peer_us"] / row["us"])

    def test_measures_every_collective_beside_mpi(self):
        results = measure("--against mpi --sizes 4K", "all")
        self.assertEqual(sizes_in(results), dict.fromkeys(COLLECTIVES, [4096]) | {"barrier": [0]})
        for result in results:
            self.assertGreater(min(result["rows"][0]["peer_us"], result["start_ms"], result["peer_start_ms"]), 0)

    def test_measures_every_collective_through_the_nccl_interface(self):
        results = measure("--device cpu --interface nccl --registered --sizes 4K", "all")
        self.assertEqual(sizes_in(results), dict.fromkeys(COLLECTIVES, [4096]) | {"barrier": [0]})
        self.assertEqual(results[0]["interface"], "nccl")

    def test_catches_a_library_that_does_nothing(self):
        idle = os.path.join(self.enterContext(tempfile.TemporaryDirectory()), "idle.so")
        source = "int MPI_Gather(void) { return 0; } int MPI_Barrier(void) { return 0; }"
        output("cc", "-shared", "-fPIC", "-o", idle, "-x", "c", "-", input=source)
        for collective, words in [("gather", "gave rank 0 a wrong result: 256 elements"), ("barrier", "pass before")]:
            command = [WEFT, "bench", collective, "--against", "mpi", "--sizes", "1K"]
            result = run(*command, env=os.environ | {"LD_PRELOAD": idle})
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stderr, f"MPI.*'s {collective} .*{words}")

    def test_a_size_is_that_of_the_larger_buffer(self):
        results = measure("-n 3 --device cpu --sizes 8:64 --factor 8", "all-to-all,send-recv reduce-scatter")
        self.assertEqual(sizes_in(results), {"all-to-all": [64], "send-recv": [8, 64], "reduce-scatter": [64]})
        row = results[0]["rows"][0]
        self.assertAlmostEqual(row["gb_per_s"] * row["us"] * 1e3, 60)

    def test_pretends_hosts_for_tcp(self):
        result = measure("--against mpi --tcp --sizes 1K")
        self.assertEqual((result["hosts"], result["ranks"], len(result["rows"])), (2, 2, 1))

    def test_splits_the_ranks_over_pretended_hosts(self):
        result = measure("-n 4 --hosts 2 --device cpu --sizes 1K")
        self.assertEqual((result["hosts"], result["ranks"]), (2, 4))

    def test_runs_without_peer_access(self):
        mapped, apart = (measure(f"--device cpu --sizes 1K {option}") for option in ["", "--no-peer-access"])
        self.assertEqual((mapped["no_peer_access"], apart["no_peer_access"], apart["hosts"]), (False, True, 1))
        self.assertNotEqual(mapped["rows"][0]["algorithm"], apart["rows"][0]["algorithm"])

    def test_measures_types_and_operations_in_one_launch(self):
        results = measure("--device cpu --sizes 1K --types all --operations premultiplied-sum")
        self.assertEqual(len({result["type"] for result in results}), 12)
        arguments = "--device cpu --sizes 1K --interface nccl --types Float8E5M2 --operations all"
        self.assertEqual(
            [result["operation"] for result in measure(arguments, "all-reduce gather")],
            ["sum", "product", "min", "max", "average", "premultiplied-sum", None],
        )

    def test_takes_the_ranks_of_a_launcher(self):
        result = measure("--device cpu --sizes 1K", "gather", [WEFT, "run", "-n", 3, "--"])
        self.assertEqual((result["ranks"], result["hosts"]), (3, 1))
        self.assertEqual(measure("--device cpu --sizes 1K", "scatter", on_two_hosts())["hosts"], 2)

    def test_rejects_what_a_launcher_has_settled_or_cannot_give(self):
        for arguments, words in [("-n 3", "the 2 ranks"), ("--share mps", "starts itself")]:
            result = run(WEFT, "run", "-n", 2, "--", *BENCH, *arguments.split())
            self.assertEqual((result.returncode, result.stdout), (2, ""))
            self.assertIn(words, result.stderr)

    def test_prints_each_row_at_once_and_stops_on_an_interrupt(self):
        command = [*BENCH, "--device", "cpu", "--sizes", "4:64M", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
            job.stdout.readline()
            self.assertIn('"bytes":4,', job.stdout.readline())
            job.send_signal(signal.SIGINT)
            self.assertEqual(job.wait(60), 130)

    def test_mistakes_are_named(self):
        for arguments, words in [
            ("--size 1K", "--size"),
            ("--device tpu", "tpu"),
            ("--against gloo", "gloo"),
            ("-n 4097", "4097"),
            ("all-scatter", "all-scatter"),
            ("--interface mpi", "mpi"),
            ("all-gather -n 4 --device cpu --sizes 8", "an element for each of 4 ranks"),
            ("gather --against mpi --sizes 64G", "MPI cannot count"),
            ("channels", "after its name"),
            ("--sizes 1Q:2K", '"1Q" is not a size'),
            ("--sizes 4K:1K", "larger than the last"),
            ("--sizes 0:1K", "between"),
            ("--sizes 1K:99999999999G", "between"),
            ("--device cpu --sizes 6", "multiples"),
            ("--device cpu --against nccl", "does not go with"),
            ("--device gpu", "no GPU"),
            ("-n 4 --hosts 3", "4 ranks cannot be split evenly"),
            ("--hosts 0", "--hosts"),
            ("--hosts 2 --tcp", "excludes"),
            ("-n 4 --hosts 2 --against mpi", "use --tcp"),
            ("--types Int8,Int4", "Int4"),
            ("--operations mean", "mean"),
            ("--device cpu --types Int8,Int32,Int64 --sizes 2", "8 bytes of Int64"),
            ("--against mpi --operations max", "only sums of Float32"),
            ("--beside-matmul -n 4", "all-reduce of 2 ranks"),
            ("--beside-matmul --device cpu", "for the GPU"),
            ("--beside-matmul", "no GPU"),
            ("--cublas libcublas.so", "requires --beside-matmul"),
        ]:
            result = run(*BENCH, *arguments.split(), env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
            self.assertNotEqual(result.returncode, 0, arguments)
            self.assertIn(words, result.stderr)
            self.assertEqual(result.stdout, "")


class Plot(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.file = self.folder / "plot.svg"

    def shapes(self, tag, look=""):
        shapes = ElementTree.parse(self.file).findall(f"{{*}}{tag}")
        return [shape for shape in shapes if look in ["", *shape.get("class").split()]]

    def test_draws_the_figures_beside_a_peer_of_any_name(self):
        renamed = self.folder / "renamed.so"
        source = r"""#include <stdio.h>
            int MPI_Get_library_version(char* to, int* size) { *size = sprintf(to, "<M&PI\1\377>"); return 0; }"""
        output("cc", "-shared", "-fPIC", "-o", renamed, "-x", "c", "-", input=source)
        arguments = f"--against mpi --sizes 4:256K --factor 256 --plot {self.file}"
        result = measure(arguments, env=os.environ | {"LD_PRELOAD": str(renamed)})
        words = " ".join(text.text for text in self.shapes("text"))
        for part in ["4 1K 256K", "MPI's time over Weft's", "against <M&PI??>", " ".join(result["hardware"].split())]:
            self.assertIn(part, words)
        # On a logarithmic axis, heights lie on one line with the times' logarithms.
        times = [math.log(row[field]) for field in ["peer_us", "us"] for row in result["rows"]]
        heights = [float(dot.get("cy")) for dot in self.shapes("circle")[2:]]
        self.assertLess(statistics.correlation(times, heights), -0.999)
        bars = [bar.get("class") for bar in self.shapes("rect")[1:]]
        self.assertEqual(bars, ["peer" if row["ratio"] < 1 else "weft" for row in result["rows"]])

    def test_has_a_panel_for_each_collective_and_needs_no_peer(self):
        measure(f"--device cpu --sizes 1K --plot {self.file}", "gather barrier")
        self.assertEqual([title.text for title in self.shapes("text", "title")], ["gather", "barrier"])
        self.assertEqual((self.shapes("circle", "peer"), list(self.folder.iterdir())), ([], [self.file]))

    def test_refuses_a_bad_path_before_it_measures(self):
        self.file.mkdir()
        for name, words in [("plot.png", "end in .svg"), ("no/plot.svg", "No such file"), ("plot.svg", "regular file")]:
            for launcher in [[], [WEFT, "run", "-n", 2, "--"]]:
                result = run(*launcher, *BENCH, "--device", "cpu", "--plot", self.folder / name)
                self.assertEqual((result.returncode, result.stdout), (2, ""))
                self.assertIn(words, result.stderr)


class ExpertBench(unittest.TestCase):
    def test_prints_a_table_for_each_routing(self) -> None:
        arguments = "-n 3 --device cpu --tokens 70 --hidden 33 --experts 7 --choices 2"
        tables = output(WEFT, "bench", "experts", *arguments.split()).split("\n\n")
        self.assertIn("hidden size of 33, and choose 2 of 7 experts", tables[0])
        for table, routing in zip(tables[1:], ["even", "skewed"], strict=True):
            self.assertRegex(table, rf"^{routing} routing\n +tokens +in place +packed +gather .*\n +70( +[\d.]+){{5}}$")

    def test_makes_buffers_for_each_count_of_tokens_across_hosts(self) -> None:
        result = measure("-n 4 --hosts 2 --device cpu --tokens 1,16 --hidden 512 --routing skewed", "experts")
        self.assertEqual((result["hosts"], result["choices"], result["experts"], result["peer"]), (2, 8, 256, None))
        few, many = result["rows"]
        self.assertEqual((few["tokens"], many["tokens"], many["routing"]), (1, 16, "skewed"))
        self.assertGreater(min(many["in_place_us"], many["packed_us"], many["gather_us"]), 0)
        for field in ["in_place_buffer_bytes", "packed_buffer_bytes"]:
            self.assertLess(few[field], many[field])

    def test_mistakes_are_named(self) -> None:
        for arguments, words in [
            ("--tokens 16,0", "--tokens"),
            ("--hidden -1", "--hidden"),
            ("--choices 129", "--choices"),
            ("--experts 4", "--choices 8 is more than --experts 4"),
            ("--routing uneven", "uneven"),
            ("--open-calls 3", "--open-calls"),
            ("--tokens 1000000 --hidden 1000000", "lower --tokens or --hidden"),
            ("-n 257", "at most 256 ranks"),
            ("-n 4 --hosts 3", "cannot be split evenly"),
            ("--against mpi", "mpi"),
            ("--against nccl", "no GPU"),
            ("--sizes 1K", "--sizes"),
        ]:
            result = run(WEFT, "bench", "experts", *arguments.split(), env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
            self.assertEqual((result.returncode, result.stdout), (2, ""), arguments)
            self.assertIn(words, result.stderr)


class NormBench(unittest.TestCase):
    def test_prints_a_table_and_json(self):
        table = output(WEFT, "bench", "rms-norm", "-n", 3, "--device", "cpu", "--tokens", 70, "--hidden", 40)
        self.assertRegex(table, r"hidden size is 40(.|\n)*fused +separate.*\n +70( +[\d.]+){3}x +two-step$")
        result = measure("--tcp --device cpu --tokens 1,4", "rms-norm")
        self.assertEqual((result["hosts"], result["hidden"], result["rows"][1]["tokens"]), (2, 4096, 4))
        self.assertGreater(min(result["rows"][0]["fused_us"], result["rows"][0]["separate_us"]), 0)

    def test_mistakes_are_named(self):
        for arguments, words in [
            ("--tokens 0", "--tokens"),
            ("--hidden 100", "multiple of 8"),
            ("--tokens 1000000 --hidden 1000000", "lower --tokens or --hidden"),
        ]:
            result = run(WEFT, "bench", "rms-norm", "--device", "cpu", *arguments.split())
            self.assertEqual((result.returncode, result.stdout), (2, ""), arguments)
            self.assertIn(words, result.stderr)


def measure_channels(*arguments, **options):
    result = json.loads(output(WEFT, "bench", "channels", "--quick", "--json", *arguments, **options))
    return result, {(row["transport"], row["name"]): row for row in result["rows"]}


class ChannelBench(unittest.TestCase):
    def test_measures_both_transports_beside_their_yardsticks(self):
        result, rows = measure_channels("--device", "cpu")
        self.assertIn("logical cores", result["hardware"])
        for key in [("ipc", "signal_round_trip"), ("ipc", "put"), ("tcp", "port_put"), ("tcp", "segments")]:
            self.assertGreater(min(rows[key]["value"], rows[key]["yardstick_value"]), 0)
        self.assertIn(("tcp", "idle_round_trip"), rows)
        self.assertNotIn(("tcp", "signal_round_trip"), rows)

    def test_prints_a_table_of_one_transport(self):
        lines = output(WEFT, "bench", "channels", "--quick", "--device", "cpu", "--transport", "TCP").splitlines()
        self.assertEqual({line.split()[0] for line in lines[3:]}, {"tcp"})

    def test_measures_between_the_hosts_of_a_launcher(self):
        command = [*on_two_hosts(), WEFT, "bench", "channels", "--quick", "--device", "cpu"]
        result = json.loads(output(*command, "--json", "--transport", "ib", env=os.environ | with_model("mlx5=0")))
        self.assertEqual((result["hosts"], modes_measured(result)), (2, IB_MODES[:2]))
        self.assertIn("both ranks on one host", run(*command, "--transport", "ipc").stderr)

    def test_mistakes_are_named(self):
        for arguments, words in [("--transport smoke", "smoke"), ("--device gpu", "no GPU")]:
            result = run(WEFT, "bench", "channels", *arguments.split(), env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
            self.assertEqual(result.returncode, 2)
            self.assertIn(words, result.stderr)


IB_BENCH = [WEFT, "bench", "channels", "--quick", "--transport", "ib"]
IB_MODES = ["host", "host-no-atomic", "device-reliable", "device-dynamic"]


def with_model(settings=""):
    return {"WEFT_IBV_SO": str(BUILD / "lib/libnic_model.so"), "WEFT_HCA_DEVICES": "", "NIC_MODEL": settings}


def modes_measured(result):
    return [row["mode"] for row in result["rows"] if row["name"] == "port_put" and row["value"] > 0]


class IbBenchOverModel(unittest.TestCase):
    def test_measures_every_mode_and_says_that_it_is_no_network(self):
        result = json.loads(output(*IB_BENCH, "--device", "cpu", "--json", env=os.environ | with_model()))
        self.assertEqual((modes_measured(result), result["skipped"]), (IB_MODES, []))
        self.assertEqual(result["nics"], ["mlx5_0", "mlx5_0"])
        self.assertIn("not network figures", result["note"])

    def test_skips_what_the_nic_cannot_do_under_a_launcher_too(self):
        command = [WEFT, "run", "-n", 2, "--", *IB_BENCH, "--device", "cpu"]
        printed = output(*command, env=os.environ | with_model("mlx5=0,atomics=0"))
        self.assertRegex(printed, r"Rank 0 uses the NIC \w+.*\n.*not network figures")
        self.assertRegex(printed, r"ib host +skipped: .*has no atomics")
        self.assertRegex(printed, r"ib host-no-atomic +port: put of 4 MiB +\d")
        self.assertRegex(printed, r"ib device-dynamic +skipped: .*needs an mlx5 NIC")

    def test_fails_without_a_nic(self):
        result = run(*IB_BENCH, "--device", "cpu", env=os.environ | with_model("nics=0"))
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertEqual(result.stderr.count("there is no InfiniBand NIC"), 1, result.stderr)


@needs_gpu
class GpuBench(unittest.TestCase):
    def setUp(self):
        # One GPU, and not through the MPS service of whoever runs the tests.
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_MPS")}
        self.environment |= {"CUDA_VISIBLE_DEVICES": "0", "TMPDIR": self.folder}

    def test_says_how_ranks_share_a_gpu(self):
        printed = output(
            *BENCH, "-n", 4, "--share", "threads", "--sizes", "1K:4M", "--factor", 64, env=self.environment
        )
        self.assertIn("share a GPU, as threads", printed)
        self.assertEqual(len([line for line in printed.splitlines() if line.split()[:1] == ["4M"]]), 1)

    def test_measures_every_collective(self):
        results = measure("-n 3 --sizes 1K:1M --factor 1024", "all", env=self.environment)
        self.assertEqual(sizes_in(results), dict.fromkeys(COLLECTIVES, [1 << 10, 1 << 20]) | {"barrier": [0]})
        self.assertGreater(results[0]["start_gpu_mib"], 0)

    def test_measures_every_type(self):
        results = measure("-n 3 --sizes 64K --types all --operations average", env=self.environment)
        self.assertEqual(len(results), 12)

    def test_measures_experts(self) -> None:
        rows = measure("-n 3 --tokens 1,128 --open-calls 2", "experts", env=self.environment)["rows"]
        self.assertEqual([row["tokens"] for row in rows], [1, 128, 1, 128])
        self.assertGreater(min(rows[-1]["in_place_us"], rows[-1]["packed_us_without_graph"]), 0)

    def test_measures_the_fused_norm(self):
        rows = measure("-n 3 --tokens 1,32,1024", "rms-norm", env=self.environment)["rows"]
        self.assertEqual([row["algorithm"] for row in rows], ["one-shot", "two-shot", "bulk"])

    def test_never_takes_weft_for_nccl(self):
        command = [*BENCH, "-n", 1, "--against", "nccl", "--nccl", BUILD / "lib/weft/libnccl.so.2"]
        self.assertIn("is Weft's own", run(*command, env=self.environment).stderr)
        self.assertIn("preloaded", run(WEFT, "preload", "--", *command, env=self.environment).stderr)

    @unittest.skipUnless(shutil.which("nvidia-cuda-mps-control"), "it needs a GPU with MPS")
    def test_channels(self):
        result, rows = measure_channels(env=self.environment)
        self.assertEqual((result["device"], result["gpu_shared_through"]), ("gpu", "mps"))
        self.assertGreater(rows["ipc", "put_32_blocks"]["yardstick_value"], 0)
        self.assertGreater(rows["tcp", "port_rate"]["value"], 0)

    @unittest.skipUnless(shutil.which("nvidia-cuda-mps-control"), "it needs a GPU with MPS")
    def test_channels_over_the_nic_model(self):
        result = json.loads(output(*IB_BENCH, "--json", env=self.environment | with_model()))
        self.assertEqual((result["device"], modes_measured(result), result["skipped"]), ("gpu", IB_MODES, []))

    @unittest.skipUnless(shutil.which("nvidia-cuda-mps-control"), "it needs a GPU with MPS")
    def test_an_interrupt_leaves_no_mps_service_behind(self):
        command = [*BENCH, "--sizes", "1M:1G", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=self.environment) as job:
            self.assertIn('"gpu_shared_through":"mps"', job.stdout.readline())
            self.assertIn("us_without_graph", job.stdout.readline())
            self.assertEqual(len(os.listdir(self.folder)), 1)
            job.send_signal(signal.SIGINT)
            self.assertEqual(job.wait(120), 130)
        self.assertEqual(os.listdir(self.folder), [])
