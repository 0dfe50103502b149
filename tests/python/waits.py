"""Starts the wait that argument 1 names, for a rank that never comes, and prints how it ends."""

import os
import sys
import threading

import weft

place = weft.create_unique_id()
kept = []


def both(make):
    """Rank 0's result. Rank 1 stays, and does nothing more."""

    def run(rank):
        bootstrap = weft.TcpBootstrap(rank, 2)
        bootstrap.initialize(place)
        kept.append((bootstrap, made := make(bootstrap)))
        return made

    other = threading.Thread(target=run, args=(1,))
    other.start()
    result = run(0)
    other.join()
    return result


def semaphore_of(bootstrap):
    communicator, peer = weft.Communicator(bootstrap), 1 - bootstrap.rank
    connection = communicator.connect(weft.EndpointConfig("auto", "cpu"), peer).result()
    return weft.Host2HostSemaphore(communicator.build_semaphore(connection, peer).result())


def bootstrap():
    return both(lambda bootstrap: bootstrap)


def team():
    return both(lambda bootstrap: weft.Team(bootstrap, "cpu"))


def launched():
    os.environ.update(WEFT_RANK="1", WEFT_NRANKS="2", WEFT_JOB=os.urandom(16).hex())
    return weft.Team.from_environment, "cpu"


wait, *arguments = {
    "meeting": lambda: (weft.TcpBootstrap(0, 2).initialize, place, 600),
    "address": lambda: (weft.TcpBootstrap(1, 2).initialize, os.urandom(128), 600),
    "launcher": launched,
    "bootstrap": lambda: (bootstrap().barrier,),
    "forming": lambda: (weft.Team, bootstrap(), "cpu"),
    "future": lambda: (weft.Communicator(bootstrap()).recv_memory(1).result,),
    "semaphore": lambda: (both(semaphore_of).wait,),
    "call": lambda: (team().barrier,),
    "split": lambda: (team().split, 0),
    "shrink": lambda: (team().shrink,),
    "grow": lambda: (team().grow, 3, weft.create_unique_id()),
    "join": lambda: (weft.Team.join, place, 1, 2, "cpu"),
}[sys.argv[1]]()
try:
    print("waiting", flush=True)
    wait(*arguments)
except BaseException as error:
    print(type(error).__name__, error, sep="\n")
