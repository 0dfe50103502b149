"""Compiles the backend against the installed PyTorch, whose C++ interface differs from one version to the next."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import torch

import weft

_NAME = "weft_torch_backend"
_PREFIX = Path(weft.get_prefix())
_SOURCES = _PREFIX / "share/weft/torch"
_TORCH = Path(torch.__file__).parent
_OLDEST_TORCH = (2, 11)


def _file_name() -> str:
    """It changes with all that the binary depends on, and with no path, so that an image can be moved."""
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version} {_flags()}".encode())
    for path in sorted([*_SOURCES.iterdir(), *(_PREFIX / "include/weft").glob("*.hpp")]):
        digest.update(path.read_bytes())
    return f"{_NAME}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def _flags() -> list[str]:
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    return ["-std=c++20", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", "-w", abi]


def _cache() -> Path:
    if folder := os.environ.get("TORCH_EXTENSIONS_DIR", "").strip():
        return Path(folder).expanduser() / "weft"
    return Path(os.environ.get("XDG_CACHE_HOME", "").strip() or "~/.cache").expanduser() / "weft"


def _compiler() -> list[str]:
    given = shlex.split(os.environ.get("CXX", ""))
    for command in [given] if given else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {given[0]}, which was not found" if given else "none was found"
    raise weft.Error(
        f"the first use of the PyTorch backend needs a C++20 compiler, and {missing}. Install one, as with "
        "`apt install g++` or `dnf install gcc-c++`, or run `python -m weft.torch` where the image is built"
    )


def _include_folders() -> list[str]:
    python = sysconfig.get_path("include")
    if not Path(python, "Python.h").exists():
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise weft.Error(
            f"the first use of the PyTorch backend needs Python's headers, which are not in {python}. Install them, "
            f"as with `apt install python{version}-dev` or `dnf install python{version}-devel`"
        )
    return [weft.get_include(), str(_TORCH / "include"), str(_TORCH / "include/torch/csrc/api/include"), python]


def _run(command: list[str | Path], source: str = "") -> None:
    result = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise weft.Error(
            f"{command[0]} could not compile the backend for PyTorch {torch.__version__}. It needs GCC 11 or Clang 16, "
            f"or a later one; CXX chooses it.\n{result.stderr[:4000]}"
        )


def _compile(target: Path) -> None:
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST_TORCH:
        raise weft.Error(f"the backend needs PyTorch 2.11 or later, not {torch.__version__}; `weft preload` takes any")
    compiler = _compiler()
    command = [*compiler, *_flags(), *(f"-I{folder}" for folder in (_SOURCES, *_include_folders())), "-xc++", "-c", "-"]
    print(
        f"weft: compiling the backend for PyTorch {torch.__version__} into {target.parent}. This happens once, and "
        "takes about a minute",
        file=sys.stderr,
        flush=True,
    )
    # PyTorch's headers take most of the time, so there are only two units. Python's part is not on the path of a call.
    rest = sorted(path.name for path in _SOURCES.glob("*.cpp") if path.name != "module.cpp")
    units = {"-O0": ["module.cpp"], "-O2": rest}
    with tempfile.TemporaryDirectory(dir=target.parent) as folder, ThreadPoolExecutor() as pool:
        objects = [Path(folder, f"{index}.o") for index in range(len(units))]
        sources = ["".join(f"#include <{name}>\n" for name in names) for names in units.values()]
        commands: list[list[str | Path]] = [
            [*command, level, "-o", path] for level, path in zip(units, objects, strict=True)
        ]
        list(pool.map(_run, commands, sources))
        # It needs no run path, since these libraries are loaded before it.
        libraries = [f"-L{_PREFIX}/lib", "-lweft", f"-L{_TORCH}/lib", "-ltorch_python", "-ltorch_cpu", "-lc10"]
        # Of two copies of an inline function the linker keeps the first, which must be the optimised one.
        _run([*compiler, "-shared", "-s", *reversed(objects), *libraries, "-o", Path(folder, "linked")])
        os.replace(Path(folder, "linked"), target)


def _build(folder: Path, name: str) -> Path:
    """One process compiles, and the others that share the folder wait for it."""
    target = folder / name
    if target.exists():
        return target
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / f"{_NAME}.lock", "w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not target.exists():
                _compile(target)
    except OSError as error:
        advice = "Set TORCH_EXTENSIONS_DIR to a folder that can be written"
        raise weft.Error(f"could not build the backend in {folder}: {error}. {advice}") from None
    return target


def build_into_package() -> Path:
    return _build(_PREFIX / "lib", _file_name())


def load() -> ModuleType:
    name = _file_name()
    path = _PREFIX / "lib" / name
    spec = importlib.util.spec_from_file_location(_NAME, path if path.exists() else _build(_cache(), name))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
