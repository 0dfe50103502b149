# shellcheck shell=bash
# What ./dev installs. The names are those of Debian and Ubuntu.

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

build_packages=(g++ cmake ninja-build libfmt-dev libspdlog-dev libssl-dev libcli11-dev nlohmann-json3-dev libibverbs-dev
  libopenmpi-dev openmpi-bin libpmix-dev)
test_packages=("${build_packages[@]}" libgtest-dev librapidcheck-dev iproute2 pkgconf python3
  qemu-system-x86 busybox-static cpio kmod xz-utils ibverbs-providers slurmctld slurmd slurm-client)

need_build_packages() { need_packages "${build_packages[@]}"; }
need_test_packages() { need_packages "${test_packages[@]}"; }

need_lint_packages() {
  need_packages "${test_packages[@]}" clang-format-19 clang-22 clang-tidy-22 git shellcheck python3-venv
  [[ -x .tools/python/bin/mypy ]] && return
  python3 -m venv .tools/python
  .tools/python/bin/pip install -q ruff==0.14.0 mypy==1.18.2
}

# For the tests with torchrun. The build without MKL and CUDA is the quickest to install.
need_torch() {
  local folder=$PWD/.tools/torch
  if [[ -x $folder/bin/torchrun ]] || command -v torchrun >/dev/null; then return; fi
  echo "Installing PyTorch into $folder" >&2
  if command -v micromamba >/dev/null; then
    micromamba create -y -q --no-pyc -p "$folder" -c conda-forge 'pytorch=2.13.0=cpu_generic*' python=3.11 >&2
  else
    need_packages python3-venv
    python3 -m venv "$folder"
    "$folder/bin/pip" install -q 'torch>=2.4' >&2
  fi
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
