"""The entry points of the plug-ins for vLLM and SGLang. See docs/engines.md.

An engine calls its entry point in every process, with or without `weft preload`. So this module imports neither an
engine nor PyTorch.
"""

import importlib
import importlib.metadata
import os
import re
import sys

# The plug-ins wrap functions that are private to the engines, so each serves only the release that it was tested with.
_KNOWN_VERSIONS = {"vllm": "0.36.0", "sglang": "1.0.1"}


def register_vllm() -> None:
    _register("vllm", "vLLM")


def register_sglang() -> None:
    _register("sglang", "SGLang")


def _say(line: str) -> None:
    # One write, so that the lines of several ranks do not mix.
    sys.stderr.write(f"weft: {line}\n")
    sys.stderr.flush()


def _is_preloaded() -> bool:
    """`weft preload` names its library in both variables. Only Weft's has libweft_nccl.so beside it."""
    library = os.environ.get("VLLM_NCCL_SO_PATH", "")
    if not library or not os.path.exists(os.path.join(os.path.dirname(library), "libweft_nccl.so")):
        return False
    return not {library, "libweft_nccl.so"}.isdisjoint(re.split("[: ]", os.environ.get("LD_PRELOAD", "")))


def _register(package: str, engine: str) -> None:
    if not _is_preloaded():
        return
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        version = "of an unknown version"
    known = _KNOWN_VERSIONS[package]
    # A suffix such as +cu130 names a build of the same source.
    if version.partition("+")[0] != known:
        _say(f"the plug-in stands aside, because it knows {engine} {known} and this is {engine} {version}")
    elif importlib.import_module("torch").version.hip:
        _say(f"the plug-in stands aside, because it does not know {engine} on ROCm")
    else:
        importlib.import_module(f"weft.engines._{package}").install()
