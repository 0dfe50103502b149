import ast
import ctypes
import gc
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
import weakref
from pathlib import Path

import numpy as np
from built import HAS_CUDA, ROOT, WEFT, needs_gpu, output
from numpy.testing import assert_array_equal
from python.package import weft, with_bootstraps

EXAMPLE = ROOT / "examples/python/cupy_channel.py"

PEER = """
import sys, time, weft
context = weft.Context()
own = context.create_endpoint(weft.EndpointConfig("ethernet", "cpu"))
link = context.connect(own, weft.Endpoint.deserialize(bytes.fromhex(sys.argv[1])))
memory = context.register_memory(weft.Buffer(8, "cpu"), "ethernet")
print(own.serialize().hex(), memory.serialize().hex(), flush=True)
time.sleep(100)
"""


class Pair:
    """One of two ranks, connected, with an outbox that holds its number and an inbox that the peer knows."""

    def __init__(self, bootstrap, transport):
        self.peer = 1 - bootstrap.rank
        self.communicator = communicator = weft.Communicator(bootstrap)
        self.connection = communicator.connect(weft.EndpointConfig(transport, "cpu"), self.peer).result()
        self.inbox = np.from_dlpack(weft.Buffer(64, "cpu")).view("u8")
        self.outbox = communicator.register_memory(np.full(8, 10 + bootstrap.rank, "u8"), transport)
        self.exposed = communicator.register_memory(self.inbox, transport)
        communicator.send_memory(self.exposed, self.peer)
        self.theirs = communicator.recv_memory(self.peer).result()
        self.semaphore = communicator.build_semaphore(self.connection, self.peer).result()


class Core(unittest.TestCase):
    def test_a_bootstrap_carries_bytes(self):
        def work(bootstrap):
            bootstrap.send(b"x" * bootstrap.rank, (bootstrap.rank + 1) % 3, tag=7)
            gathered = bootstrap.all_gather(bytes([bootstrap.rank]))
            return bootstrap.recv((bootstrap.rank - 1) % 3, tag=7), gathered, bootstrap.ranks_per_node

        everyone = [b"\0", b"\1", b"\2"]
        self.assertEqual(with_bootstraps(3, work), [(sent, everyone, 3) for sent in (b"xx", b"", b"x")])

    def test_a_connection_writes_reads_and_counts(self):
        for transport in ("shared_memory", "ethernet"):

            def work(bootstrap, transport=transport):
                own = Pair(bootstrap, transport)
                connection, semaphore = own.connection, weft.Host2HostSemaphore(own.semaphore)
                self.assertEqual((connection.transport, connection.device), (transport, "cpu"))
                connection.write(own.theirs, own.outbox, [(0, 0, 8), (32, 8, 16)])
                self.assertEqual(connection.fetch_add(own.theirs, 0, 5).result(), 10 + bootstrap.rank)
                self.assertEqual(connection.compare_and_swap(own.theirs, 8, 0, 77).result(), 0)
                semaphore.signal()
                semaphore.wait()
                sent = 10 + own.peer
                assert_array_equal(own.inbox, [sent + 5, 77, 0, 0, sent, sent, 0, 0])
                copy = np.zeros(8, "u8")
                target = own.communicator.register_memory(copy, transport)
                connection.read(target, own.theirs).wait(timeout=20)
                self.assertEqual(copy[0], 15 + bootstrap.rank)
                with self.assertRaisesRegex(weft.InvalidUsage, "64"):
                    connection.write(own.theirs, own.outbox, [(60, 0, 8)])
                bootstrap.barrier()

            with_bootstraps(2, work)

    def test_contexts_need_no_ranks(self):
        contexts = weft.Context(), weft.Context()
        ends = [context.create_endpoint(weft.EndpointConfig("ethernet", "cpu")) for context in contexts]
        links = [contexts[i].connect(ends[i], weft.Endpoint.deserialize(ends[1 - i].serialize())) for i in (0, 1)]
        stubs = [weft.SemaphoreStub(link) for link in links]
        semaphores = [
            weft.Host2HostSemaphore(weft.Semaphore(stubs[i], weft.SemaphoreStub.deserialize(stubs[1 - i].serialize())))
            for i in (0, 1)
        ]
        values = np.zeros(4)
        kept = weakref.ref(values)
        exposed = contexts[1].register_memory(values, "ethernet, shared_memory")
        del values
        source = contexts[0].register_memory(np.ones(4))
        links[0].write(weft.RegisteredMemory.deserialize(exposed.serialize()), source)
        semaphores[0].signal()
        semaphores[1].wait()
        assert_array_equal(kept(), 1)
        del exposed
        gc.collect()
        self.assertIsNone(kept())
        with self.assertRaisesRegex(weft.InvalidUsage, "a transport must be one of 'cuda_ipc'"):
            weft.EndpointConfig("tcp")

    def test_another_thread_can_abort_while_a_dropped_registration_waits(self):
        context = weft.Context()
        own = context.create_endpoint(weft.EndpointConfig("ethernet", "cpu"))
        with subprocess.Popen([sys.executable, "-c", PEER, own.serialize().hex()], stdout=subprocess.PIPE) as peer:
            try:
                endpoint, memory = (bytes.fromhex(word.decode()) for word in peer.stdout.readline().split())
                link = context.connect(own, weft.Endpoint.deserialize(endpoint))
                theirs = weft.RegisteredMemory.deserialize(memory)
                source = context.register_memory(np.ones(1), "ethernet")
                link.write(theirs, source).wait()
                peer.send_signal(signal.SIGSTOP)
                os.waitpid(peer.pid, os.WUNTRACED)
                link.write(theirs, source)
                threading.Timer(0.2, link.abort).start()
                del source
                self.assertRaises(weft.Aborted, link.check)
            finally:
                peer.kill()


class Channels(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        library = cls.folder / "kernels.so"
        output("g++", "-shared", "-fPIC", "-I", weft.get_include(), ROOT / "tests/python/kernels.cc", "-o", library)
        cls.kernels = ctypes.CDLL(library)

    def swap(self, name, channel, own):
        kernel, handle = self.kernels[name], channel.device_handle()
        kernel.restype = ctypes.c_bool
        self.assertTrue(kernel(handle, ctypes.c_size_t(len(handle)), ctypes.c_size_t(64)))
        assert_array_equal(own.inbox, 10 + own.peer)

    def test_a_memory_channel_keeps_its_arrays(self):
        def work(bootstrap):
            own = Pair(bootstrap, "shared_memory")
            channel = weft.MemoryChannel(own.semaphore, own.theirs, own.outbox)
            del own.outbox
            filler = [np.zeros(8, "u8") for _ in range(16)]
            self.swap("swapByMemory", channel, own)
            bootstrap.barrier()
            return filler

        with_bootstraps(2, work)

    def test_a_port_channel_crosses_tcp(self):
        def work(bootstrap):
            own, proxy = Pair(bootstrap, "ethernet"), weft.ProxyService()
            ids = proxy.add_semaphore(own.semaphore), proxy.add_memory(own.theirs), proxy.add_memory(own.outbox)
            channel = proxy.port_channel(*ids)
            proxy.start()
            self.swap("swapByPort", channel, own)
            proxy.stop()
            proxy.check()
            bootstrap.barrier()

        with_bootstraps(2, work)

    @unittest.skipUnless(HAS_CUDA and shutil.which("nvcc"), "it needs nvcc")
    def test_the_kernel_of_the_example_compiles(self):
        texts = (node.value for node in ast.walk(ast.parse(EXAMPLE.read_text())) if isinstance(node, ast.Constant))
        source = self.folder / "swap.cu"
        source.write_text(next(text for text in texts if "__global__" in str(text)))
        output("nvcc", "-std=c++17", "-I", weft.get_include(), "-arch=sm_90", "-ptx", source, "-o", self.folder / "ptx")
        self.assertIn(".entry swap(", (self.folder / "ptx").read_text())


@needs_gpu
@unittest.skipUnless(importlib.util.find_spec("cupy"), "it needs CuPy")
class GpuChannels(unittest.TestCase):
    def test_the_example(self):
        printed = output(WEFT, "run", "-n", 2, "--", sys.executable, EXAMPLE)
        self.assertEqual(printed.count("rank 0 received 2000") + printed.count("rank 1 received 1000"), 2)
