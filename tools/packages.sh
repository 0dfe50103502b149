# shellcheck shell=bash
# What ./dev installs. The names are those of Debian and Ubuntu.

has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }

need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "Without apt-get, install the equivalents of these yourself: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3)
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

libraries=(libfmt-dev libssl-dev libcli11-dev nlohmann-json3-dev libibverbs-dev libpmix-dev)
test_libraries=(libgtest-dev librapidcheck-dev)
build_packages=(g++ cmake ninja-build "${libraries[@]}" libopenmpi-dev openmpi-bin)
test_packages=("${build_packages[@]}" "${test_libraries[@]}" iproute2 nftables pkgconf python3 spin doxygen git
  qemu-system-x86 busybox-static cpio kmod xz-utils ibverbs-providers slurmctld slurmd slurm-client)
nanobind=nanobind==3.1.0
scikit_build=scikit-build-core==1.2.1
hip_headers=(libamdhip64-dev libhsa-runtime-dev)

need_build_packages() { need_packages "${build_packages[@]}"; }
need_test_packages() { need_packages "${test_packages[@]}"; }
need_clang_packages() { need_packages "${test_packages[@]}" clang-22 libclang-rt-22-dev llvm-22; }
need_hip_packages() { need_packages "${test_packages[@]}" clang-22 hipcc rocm-device-libs "${hip_headers[@]}"; }

# The libraries for aarch64 are only unpacked, since installing them could replace this host's own.
arm_sysroot=$PWD/.tools/arm
need_arm_packages() {
  need_packages g++ cmake ninja-build python3 iproute2 nftables clang-22 lld-22 qemu-user
  [[ ! -e $arm_sysroot/ready ]] || return 0
  echo "Unpacking the libraries for aarch64 into $arm_sysroot" >&2
  local state=$arm_sysroot/apt package
  rm -rf "$arm_sysroot"
  mkdir -p "$state"/{lists,archives}/partial "$arm_sysroot"/usr/{lib,include}
  touch "$state/status"
  # Clang names its headers by way of lib/, and Ninja shortens those paths without following the link.
  ln -s usr/lib usr/include "$arm_sysroot"
  local apt=(apt-get -qq -o Acquire::Retries=3 -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$state" -o "Dir::Cache=$state" -o "Dir::State::status=$state/status")
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --download-only --no-install-recommends "libstdc++-$(g++ -dumpversion)-dev" "${libraries[@]}" \
    "${test_libraries[@]}" >&2
  for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$arm_sysroot"
  done
  rm -rf "$state"
  # Absolute links would lead out of it, or break when the checkout moves.
  find "$arm_sysroot/" -lname '/*' -printf "$arm_sysroot%l\0%p\0" | xargs -0 -n 2 ln -sfnr
  touch "$arm_sysroot/ready"
}

cuda12_toolkit=$PWD/.tools/cuda12
need_cuda12_packages() {
  need_packages "${build_packages[@]}" "${test_libraries[@]}" python3 clang-22
  [[ ! -e $cuda12_toolkit/ready ]] || return 0
  echo "Installing CUDA 12 into $cuda12_toolkit" >&2
  rm -rf "$cuda12_toolkit"
  micromamba create -y -q -p "$cuda12_toolkit" --override-channels -c conda-forge cuda-version=12.4 cuda-nvcc-impl \
    cuda-nvtx-dev >&2
  touch "$cuda12_toolkit/ready"
}

need_lint_packages() {
  need_packages "${test_packages[@]}" "${hip_headers[@]}" clang-format-19 clang-22 clang-tidy-22 shellcheck python3-venv \
    python3-dev
  .tools/python/bin/python -c 'import nanobind' 2>/dev/null && return
  python3 -m venv .tools/python
  .tools/python/bin/pip install -q ruff==0.14.0 mypy==1.18.2 "$nanobind"
}

# usage: need_wheel_packages PYTHON. The folder is made anew, since the last wheel may have been for another Python.
need_wheel_packages() {
  need_packages "${build_packages[@]}" python3-venv python3-dev
  "$1" -m venv --clear .tools/wheel
  .tools/wheel/bin/pip install -q "pip>=23.1" "$nanobind" "$scikit_build" auditwheel==6.8.2 patchelf==0.17.2.4
}

# Prints those requirements of the installed PyTorch that `import torch` needs beside a CUDA toolkit. The others would
# be 2 GB more.
torch_requirements() {
  "$test_python" - <<'END'
from importlib.metadata import requires

for line in requires("torch"):
    if "extra ==" not in line and not line.startswith(("cuda-", "triton", "nvidia-cublas", "nvidia-cusolver", "nvidia-cudnn")):
        print(line)
print("nvidia-cufile")
END
}

# The Python of the tests, with the newest PyTorch. Delete the folder to get a later one.
test_python=$PWD/.tools/torch/bin/python
need_test_python() {
  need_torch
  need_hugging_face
}

install_for_tests() { "$test_python" -m pip install -q --no-compile --no-warn-conflicts --root-user-action ignore "$@" >&2; }

need_torch() {
  local folder=$PWD/.tools/torch
  [[ ! -e $folder/ready ]] || return 0
  echo "Installing PyTorch, JAX and nanobind into $folder" >&2
  rm -rf "$folder"
  if command -v micromamba >/dev/null && ! has_gpu; then
    micromamba create -y -q --no-pyc -p "$folder" -c conda-forge python=3.12 pip >&2
  else
    need_packages python3-venv python3-dev
    python3 -m venv --system-site-packages "$folder"
  fi
  install_for_tests --upgrade --no-deps torch
  install_for_tests -r <(torch_requirements) numpy jax expecttest "$nanobind" "$scikit_build"
  if has_gpu || ! "$test_python" -c 'import torch' 2>/dev/null; then install_for_tests torch; fi
  touch "$folder/ready"
}

need_hugging_face() {
  local transformers=transformers==5.27.1 accelerate=accelerate==1.16.0
  local ready=$PWD/.tools/torch/ready-$transformers-$accelerate
  [[ ! -e $ready ]] || return 0
  install_for_tests "$transformers" psutil
  install_for_tests --no-deps "$accelerate" # Through PyTorch it would ask for all that torch_requirements leaves out.
  touch "$ready"
}

# Prints the NCCL to measure against. Only 2.32 and later can put several ranks on one GPU.
need_nccl() {
  local folder=$PWD/.tools/nccl
  if [[ ! -d $folder ]] && command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$folder" -c conda-forge --no-deps nccl=2.32.3.1 >&2 || rm -rf "$folder"
  elif [[ ! -d $folder ]]; then
    need_packages python3-pip
    python3 -m pip install -q --no-deps --target "$folder" nvidia-nccl-cu13==2.32.3 >&2 || rm -rf "$folder"
  fi
  find "$folder" -name libnccl.so.2 2>/dev/null | grep -m 1 . || echo libnccl.so.2
}
