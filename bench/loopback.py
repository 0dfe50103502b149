#!/usr/bin/env python3
"""Print what one plain TCP stream carries on loopback, which depends on the host's kernel more than on any library."""

import os
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

BYTES, RUNS = 64 << 20, 5


def gigabytes_per_second() -> float:
    """The median of several transfers, after a warm-up."""
    sent, received = os.urandom(BYTES), bytearray(BYTES)
    times = []
    with (
        ThreadPoolExecutor(1) as thread,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as sender,
        server.accept()[0] as receiver,
    ):
        for _ in range(1 + RUNS):
            start = time.perf_counter()
            sending = thread.submit(sender.sendall, sent)
            rest = memoryview(received)
            while rest:
                rest = rest[receiver.recv_into(rest) :]
            times.append(time.perf_counter() - start)
            sending.result()
    if received != sent:
        raise RuntimeError("the loopback stream carried wrong data")
    return BYTES / statistics.median(times[1:]) / 1e9


if __name__ == "__main__":
    print(f"gb_per_s {gigabytes_per_second():.3f}")
