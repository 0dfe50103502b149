import gc
import os
import signal
import subprocess
import sys
import threading
import time
import unittest
import weakref

import numpy as np
from built import ROOT, WEFT, needs_gpu, output
from numpy.testing import assert_array_equal
from python.package import weft, with_bootstraps, with_teams


def alone():
    return weft.Team.from_environment("cpu")


class Forks(unittest.TestCase):
    def test_a_child_can_neither_use_nor_close_what_it_inherits(self):
        printed = output(WEFT, "run", "-n", 2, "--", sys.executable, ROOT / "tests/python/forks.py", "team")
        self.assertEqual(printed.count("passed"), 2)

    def test_the_last_sends_of_a_forked_worker_arrive(self):
        printed = output(sys.executable, ROOT / "tests/python/workers.py", "with_team", os.getpid(), 1)
        self.assertEqual(printed, "[0, 0]\n")


class Collectives(unittest.TestCase):
    def test_a_suspended_team_takes_no_call_until_it_is_resumed(self):
        def work(team):
            values = np.ones(1, np.int32)
            team.suspend()
            self.assertRaisesRegex(weft.InvalidUsage, "suspended", team.all_reduce, values)
            team.resume()
            team.all_reduce(values)
            self.assertEqual(values[0], team.size)

        with_teams(2, work)

    def test_sums_take_a_scalar_and_integers_bitwise_operations(self):
        def work(team):
            values = np.full(5, 2, np.float32)
            team.all_reduce(values, scalar=np.array([team.rank + 0.5], np.float32))
            assert_array_equal(values, np.full(5, 4))
            for op, expected in (("and", 1), ("or", 7), ("xor", 6)):
                team.all_reduce(flags := np.array([3 + 2 * team.rank]), op=op)
                self.assertEqual(flags[0], expected)
            self.assertRaisesRegex(weft.InvalidUsage, "needs integers", team.all_reduce, values, op="or")
            self.assertRaisesRegex(weft.InvalidUsage, "5 elements", team.all_reduce, values, scalar=values.copy())
            self.assertRaisesRegex(weft.InvalidUsage, "the scalar", team.all_reduce, values, scalar=np.ones(1))

        with_teams(2, work)

    def test_reductions_take_every_type_and_operation(self):
        def work(team):
            for kind in ("i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"):
                every = np.array([[1, 2, 3], [2, 2, 3], [3, 5, 3]], dtype=kind)
                wanted = {"sum": [6, 9, 9], "product": [6, 20, 27], "min": [1, 2, 3], "max": [3, 5, 3]}
                for op, result in (wanted | {"average": [2, 3, 3]}).items():
                    mine, out, part = every[team.rank].copy(), np.zeros(3, kind), np.zeros(1, kind)
                    team.all_reduce(mine, out, op=op)
                    assert_array_equal(out, result)
                    team.reduce_scatter(mine, part, op=op)
                    assert_array_equal(part, result[team.rank])
                    team.reduce(mine, root=1, op=op)
                    assert_array_equal(mine, result if team.rank == 1 else every[team.rank])

        with_teams(3, work)

    def test_the_others_move_any_type(self):
        def work(team):
            rank = team.rank
            for kind in ("f4", "i2", "c16", "?"):
                every = (np.arange(18).reshape(3, 3, 2) % 7).astype(kind)
                out = np.zeros_like(every)
                team.all_gather(every[rank], out)
                assert_array_equal(out, every)
                mine = every[rank].copy()
                team.all_to_all(mine)
                assert_array_equal(mine, every[:, rank])
                team.broadcast(mine, root=2)
                assert_array_equal(mine, every[:, 2])
                team.scatter(every if rank == 1 else None, mine, root=1)
                assert_array_equal(mine, every[rank])
                out = np.zeros_like(every) if rank == 0 else None
                team.gather(mine, out, root=0)
                assert_array_equal(out, every if rank == 0 else None)
                out = np.zeros(3 * rank, kind)
                team.all_to_all_v(mine, [(1, peer) for peer in range(3)], out, [(i * rank, rank) for i in range(3)])
                assert_array_equal(out, every.reshape(3, 6)[:, 1 : 1 + rank].ravel())
                with team.batch():
                    team.send(every[rank].copy(), (rank + 1) % 3)
                    with team.batch():
                        team.recv(mine, (rank - 1) % 3)
                assert_array_equal(mine, every[rank - 1])
            team.barrier()

        with_teams(3, work)

    def test_allocated_and_registered_memory(self):
        def work(team):
            allocated = np.from_dlpack(team.allocate(1 << 20)).view("f4")
            own = np.from_dlpack(weft.Buffer(1 << 20, "cpu")).view("f4")
            registered = team.register(own)
            self.assertEqual((registered.address, registered.nbytes), (own.ctypes.data, 1 << 20))
            for values in (allocated, own):
                self.assertFalse(values.any())
                values += team.rank + 1
                team.all_reduce(values)
                assert_array_equal(values, 3)
            team.barrier()

        with_teams(2, work)

    def test_split_shrink_and_grow(self):
        place = weft.create_unique_id()

        def total(team):
            values = np.ones(1)
            team.all_reduce(values)
            return values[0]

        def work(team):
            rank = team.rank
            part = team.split(-1 if rank == 0 else 0, key=-rank)
            self.assertEqual(part and (part.former_ranks, total(part)), None if rank == 0 else ([2, 1], 2))
            if rank == 2:
                team.close()
                return total(weft.Team.join(place, 2, 3, "cpu"))
            return total(team.shrink().grow(3, place))

        self.assertEqual(with_teams(3, work), [3, 3, 3])

    def test_the_example(self):
        printed = output(WEFT, "run", "-n", 2, "--", sys.executable, ROOT / "examples/python/all_reduce.py")
        self.assertEqual(printed.count("the sum is 3"), 2)


class Arrays(unittest.TestCase):
    def test_pytorch(self):
        import torch

        def work(team):
            for kind in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float32):
                tensor = torch.full((5,), team.rank + 1.0).to(kind)
                team.all_reduce(tensor[1:])
                self.assertEqual(tensor.float().tolist(), [team.rank + 1, 3, 3, 3, 3])

        with_teams(2, work)
        with self.assertRaisesRegex(BufferError, "conjugate"):
            alone().broadcast(torch.ones(2, dtype=torch.complex64).conj(), root=0)

    def test_jax_gives_inputs_and_takes_outputs_without_a_copy(self):
        import jax

        cpu = jax.devices("cpu")[0]
        team, values = alone(), jax.device_put(np.arange(4, dtype="f4"), cpu)
        out = np.from_dlpack(weft.Buffer(16, "cpu")).view("f4")
        team.all_reduce(values, out)
        result = jax.numpy.from_dlpack(out)
        self.assertEqual((result.tolist(), result.unsafe_buffer_pointer()), ([0, 1, 2, 3], out.ctypes.data))
        with self.assertRaisesRegex(weft.InvalidUsage, "read-only"):
            team.all_reduce(values)

    def test_those_of_an_older_dlpack(self):
        class Old:
            def __dlpack__(self, stream=None):
                return values.__dlpack__()

        values = np.zeros(2)
        alone().all_reduce(np.ones(2), Old())
        assert_array_equal(values, 1)

    def test_they_are_kept_only_as_long_as_needed(self):
        team, values = alone(), np.ones(4)
        kept = weakref.ref(values)
        with team.batch():
            team.all_reduce(values)
            del values
            gc.collect()
            self.assertIsNotNone(kept())
        self.assertIsNone(kept())


@needs_gpu
class GpuArrays(unittest.TestCase):
    def test_each_library_s_are_summed_in_its_stream(self):
        command = [WEFT, "run", "-n", 2, "--", sys.executable, ROOT / "tests/python/on_a_gpu.py"]
        printed = output(*command, env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
        self.assertEqual(printed.count("passed"), 2)


class BadInput(unittest.TestCase):
    def test_each_mistake_is_named_and_changes_nothing(self):
        class OnAGpu:
            def __dlpack__(self, **options):
                capsule = good.copy().__dlpack__()
                set_device_of(capsule, kind=2, number=1)
                return capsule

        team, good, out = alone(), np.ones((2, 4), "f4"), np.zeros((2, 4), "f4")
        frozen = np.zeros(8, "f4")
        frozen.flags.writeable = False
        for call, words in [
            (lambda: team.all_reduce(OnAGpu(), out), "the input is on gpu:1, but the team is on cpu"),
            (lambda: team.all_reduce(good.astype("f8"), out), "the input holds float64, but the output float32"),
            (lambda: team.all_reduce(good.astype("i2")), "cannot reduce int16"),
            (lambda: team.all_reduce(good.T, out), "the input must be contiguous"),
            (lambda: team.all_reduce(good, out[:, ::2]), "the output must be contiguous"),
            (lambda: team.all_reduce(good[::-1], out), "contiguous"),
            (lambda: team.all_reduce(good, frozen), "the output is read-only"),
            (lambda: team.all_reduce(good[0], out), "has 8 elements, but for an input of 4 it needs 4"),
            (lambda: team.all_reduce(good, out, op="mean"), "op must be one of 'sum', .* not 'mean'"),
            (lambda: team.all_reduce(good, out, stream=0), "on the CPU takes no stream"),
            (lambda: team.broadcast(good, out, root=1), "rank 1"),
            (lambda: team.all_to_all_v(good, [(5, 4)], out, [(0, 4)]), "4 elements at offset 5 lie outside the input"),
            (lambda: weft.Team.from_environment("tpu"), "a device must be one of"),
            (lambda: weft.Team.from_environment("gpu:x"), "a device must be one of"),
            (lambda: weft.Team.from_environment("cpu", timeout=float("nan")), "positive number"),
            (lambda: weft.Team.join(b"short", 1, 2), "this one has 5"),
        ]:
            with self.subTest(words), self.assertRaisesRegex(weft.InvalidUsage, words):
                call()
        with self.assertRaisesRegex(TypeError, "must be an array with __dlpack__.* not list"):
            team.all_reduce([1.0], out)
        self.assertFalse(out.any())
        team.all_reduce(frozen, out)
        with team:
            pass
        with self.assertRaisesRegex(weft.InvalidUsage, "closed"):
            team.barrier()

    def test_a_call_that_one_rank_drops_never_pairs_up_with_the_next(self):
        def bad_array(team):
            team.all_reduce(np.ones((2, 2)).T)

        def abandoned_batch(team):
            with team.batch():
                team.all_reduce(np.ones(4))
                raise ValueError

        mistakes = [
            (ValueError, bad_array),
            (ValueError, abandoned_batch),
            (ValueError, lambda team: team.all_reduce(np.ones(4), op=None)),
            (TypeError, lambda team: team.all_reduce(None)),
            (TypeError, lambda team: team.broadcast(np.ones(4), root=None)),
            (TypeError, lambda team: team.all_to_all_v(np.ones(4), [(0, -1)] * 2, np.ones(4), [(0, 0)] * 2)),
            (TypeError, lambda team: team.all_to_all_v(np.ones(4), [(0, 0.5)] * 2, np.ones(4), None)),
        ]
        for error, mistake in mistakes:

            def work(team, error=error, mistake=mistake):
                if team.rank == 1:
                    self.assertRaises(error, mistake, team)
                values = np.ones(4)
                self.assertRaises(weft.Error, team.all_reduce, values)
                self.assertTrue(np.isnan(values).all())

            with_teams(2, work)

    def test_a_second_thread_is_refused_and_may_abort(self):
        def work(team):
            if team.rank == 1:
                done.wait()
                with self.assertRaises(weft.Aborted):  # A barrier could still pair up with rank 0's.
                    for _ in range(20_000):
                        team.check()
                        time.sleep(0.001)
                return self.assertRaises(weft.Aborted, team.barrier)
            waiter = threading.Thread(target=self.assertRaises, args=(weft.Aborted, team.barrier))
            waiter.start()
            while team.idle():
                time.sleep(0.001)
            self.assertRaisesRegex(weft.InvalidUsage, "one thread at a time", team.barrier)
            team.abort()
            waiter.join()
            done.set()

        done = threading.Event()
        with_teams(2, work)

    def test_a_late_rank_is_named(self):
        def work(bootstrap):
            team = weft.Team(bootstrap, "cpu", timeout=0.5)
            if team.rank == 0:
                self.assertRaisesRegex(TimeoutError, "rank 1", team.barrier)
            bootstrap.barrier()

        with_bootstraps(2, work)


def set_device_of(capsule, kind, number):
    import ctypes

    find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = find(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = [kind, number]


class Signals(unittest.TestCase):
    def waiter(self, wait):
        """Its rank 0 says "waiting" and waits for a rank 1 that never comes."""
        process = subprocess.Popen(
            [sys.executable, ROOT / "tests/python/waits.py", wait], stdout=subprocess.PIPE, text=True
        )
        self.addCleanup(lambda: (process.kill(), process.communicate()))
        return process

    def test_ctrl_c_ends_every_kind_of_wait(self):
        waits = ("meeting", "address", "launcher", "bootstrap", "forming", "future", "semaphore", "call", "split")
        processes = {wait: self.waiter(wait) for wait in (*waits, "shrink", "grow", "join")}
        for process in processes.values():
            self.assertEqual(process.stdout.readline(), "waiting\n")
        time.sleep(0.3)
        for wait, process in processes.items():
            with self.subTest(wait):
                os.kill(process.pid, signal.SIGINT)
                self.assertEqual(process.communicate(timeout=20)[0].splitlines()[0], "KeyboardInterrupt")
                self.assertEqual(process.returncode, 0)

    def test_a_handler_that_returns_leaves_the_call_alone(self):
        handled = threading.Event()
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, lambda *_: handled.set()))
        place, values = weft.create_unique_id(), np.ones(1)

        def form(rank):
            bootstrap = weft.TcpBootstrap(rank, 2)
            bootstrap.initialize(place)
            return weft.Team(bootstrap, "cpu", timeout=20)

        def come_once_handled():
            team = form(1)
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGUSR1)
            if handled.wait(20):
                team.all_reduce(np.ones(1))

        threading.Thread(target=come_once_handled).start()
        form(0).all_reduce(values)
        self.assertEqual(values[0], 2)
