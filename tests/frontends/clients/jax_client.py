"""JAX's collectives, with one device in each process."""

import os
import socket
from collections.abc import Callable

import jax
import numpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from steps import RANK, SIZE, exchange, expect_weft, run_steps, step

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Else the first process takes most of the GPU.
# The input of each rank, with a part for each rank.
ALL = numpy.random.default_rng(1).integers(1, 9, (SIZE, SIZE, 10_003)).astype(numpy.float32)


def expect(collective: Callable[[jax.Array], jax.Array], of_each_rank: numpy.ndarray) -> None:
    mesh, by_rank = Mesh(numpy.array(jax.devices()), ("ranks",)), PartitionSpec("ranks")
    given = jax.make_array_from_callback(ALL.shape, NamedSharding(mesh, by_rank), lambda index: ALL[index])
    mapped = jax.shard_map(lambda own: collective(own[0])[None], mesh=mesh, in_specs=by_rank, out_specs=by_rank)
    for shard in jax.jit(mapped)(given).addressable_shards:
        numpy.testing.assert_array_equal(shard.data, of_each_rank[shard.index])


@step
def start() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{exchange('port', port)[0]}"
    jax.distributed.initialize(address, SIZE, RANK, local_device_ids=[0], coordinator_bind_address=address)
    assert jax.device_count("gpu") == SIZE, jax.devices()


@step
def all_reduce() -> None:
    expect(lambda own: jax.lax.psum(own, "ranks"), numpy.stack([ALL.sum(0)] * SIZE))
    expect_weft()


@step
def all_gather() -> None:
    expect(lambda own: jax.lax.all_gather(own, "ranks"), numpy.stack([ALL] * SIZE))


@step
def reduce_scatter() -> None:
    expect(lambda own: jax.lax.psum_scatter(own, "ranks"), ALL.sum(0))


@step
def all_to_all() -> None:
    expect(lambda own: jax.lax.all_to_all(own, "ranks", 0, 0), ALL.swapaxes(0, 1))


@step
def permute() -> None:
    ring = [(rank, (rank + 1) % SIZE) for rank in range(SIZE)]
    expect(lambda own: jax.lax.ppermute(own, "ranks", ring), numpy.roll(ALL, 1, 0))


run_steps()
