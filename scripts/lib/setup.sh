# shellcheck shell=bash
# What every script does before its own work: install packages, build, and look for a device.
# shellcheck disable=SC2034  # The variables here are for the scripts that source this file.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)

# Goes before a command that is tested or measured. select_provider may add an option.
as_user=("$checkout/scripts/lib/as-user")

# An ordinary user's PATH lacks these on Debian, and depmod and tc live there.
[[ :$PATH: == *:/usr/sbin:* ]] || PATH+=:/usr/sbin:/sbin

BUILD_PACKAGES=(autoconf automake g++ gcc libtool make pkg-config
  libfabric-dev libibverbs-dev librdmacm-dev ibverbs-providers iproute2)
GUEST_PACKAGES=(busybox-static ibverbs-providers iproute2 kmod mount procps qemu-system-x86
  socat xz-utils zstd)
MPI_PACKAGES=(libopenmpi-dev openmpi-bin)
TEST_PACKAGES=(libcriterion-dev libfabric-bin ibverbs-utils jq strace)
BENCH_PACKAGES=(valgrind)
# clang-tidy reads these UCX headers; the benchmarks run a newer UCX.
LINT_PACKAGES=(clang-format-19 clang-tidy-19 git libucx-dev shellcheck)
COMPARE_PACKAGES=(perftest python3 python3-matplotlib util-linux)

# step TEXT: a progress line. On stderr, so that stdout carries only results.
step() { printf '==> %s\n' "$*" >&2; }

# die TEXT: ends the script with $DIE_STATUS, or 1.
die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit "${DIE_STATUS:-1}"
}

# require_number NAME VALUE MIN MAX
require_number() {
  if ! [[ $2 =~ ^(0|[1-9][0-9]{0,8})$ ]] || (($2 < $3 || $2 > $4)); then
    die "$1 takes a whole number from $3 to $4, not '$2'"
  fi
}

# Prints the comment at the top of the running script.
print_usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# apt_as_root PURPOSE APT-GET-ARG...
apt_as_root() {
  local purpose=$1 sudo=()
  shift
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "cannot $purpose without sudo. As root, run: apt-get $*"
    sudo=(sudo)
  fi
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -q -o DPkg::Lock::Timeout=300 "$@" </dev/null >&2
}

update_package_lists() {
  # One broken third-party source fails the update, yet the lists we need may be fine.
  apt_as_root "update the package lists" update || step "apt-get update failed; carrying on"
}

# ensure_packages NAME...: installs those that are missing.
ensure_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    step "No apt here: install the equivalents of these Debian packages yourself: $*"
    return
  fi
  local name installed missing=()
  # shellcheck disable=SC2016  # dpkg-query expands these.
  installed=$(dpkg-query -W -f '${Package}=${db:Status-Status} ' "$@" 2>/dev/null) || true
  for name; do
    [[ " $installed ${missing[*]/%/=installed} " == *" $name=installed "* ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0

  ((EUID == 0)) || command -v sudo >/dev/null ||
    die "packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}"
  step "Installing ${missing[*]}"
  update_package_lists
  apt_as_root "install packages" install -y --no-install-recommends "${missing[@]}" ||
    die "could not install ${missing[*]}"
}

# quietly LOG COMMAND...: shows the command's output only if it fails, and then ends the script.
quietly() {
  local log=$1
  shift
  "$@" >"$log" 2>&1 && return
  cat "$log" >&2
  die "'$*' failed; its output is above and in $log"
}

# What configure's result depends on. The optional tools count: another script may install them.
configure_inputs() {
  printf '%s\n' "$checkout" "$@"
  command -v mpicc.openmpi mpicc valgrind || true
  pkg-config --modversion criterion 2>/dev/null || true
}

# build_tree NAME [CONFIGURE-ARG...]: brings build/NAME up to date.
build_tree() {
  local name=${1:?build_tree needs a name} tree=$checkout/build/$1 inputs
  shift
  # Line numbers serve the sanitizers and the profiler, and full debugging data doubles the time.
  set -- "$@" CXXFLAGS="${CXXFLAGS:--O$([[ $name == *san ]] && echo 1 || echo 2) -g1}"
  mkdir -p "$tree" || die "cannot create $tree"
  (
    cd "$tree" || exit
    exec 9>build.lock && flock 9
    if [[ ! -x ../../configure || ! -f ../../Makefile.in ]]; then
      step "Generating configure"
      quietly "$tree/autogen.log" ../../autogen.sh
    fi
    inputs=$(configure_inputs "$@")
    if [[ ! -f Makefile || ! -f configure.inputs || $(<configure.inputs) != "$inputs" ]]; then
      step "Configuring build/$name"
      rm -f configure.inputs
      # make does not notice changed flags.
      [[ ! -f Makefile ]] || make clean >/dev/null 2>&1 || true
      # A relative path, because configure refuses a source directory with a space in its name.
      quietly "$tree/configure.log" ../../configure "$@"
      printf '%s\n' "$inputs" >configure.inputs
    fi
    step "Building build/$name"
    quietly "$tree/make.log" make -j"$(nproc)" 9>&-
  ) || exit
}

# build_tests NAME TARGET...: after build_tree.
build_tests() {
  local tree=$checkout/build/$1
  step "Building the tests in build/$1"
  quietly "$tree/make-tests.log" flock "$tree/build.lock" make -C "$tree" -j"$(nproc)" "${@:2}"
}

# Prints the C++ flags of the tree that is the working directory.
compiler_flags() {
  # shellcheck disable=SC2016  # make expands these.
  make -s --eval='flags: ; @echo $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CXXFLAGS)' flags
}

# Succeeds if this machine has an active RDMA port with an IP address.
has_rdma_device() {
  local port netdev
  compgen -G '/dev/infiniband/uverbs*' >/dev/null || return 1
  for port in /sys/class/infiniband/*/ports/*; do
    grep -qs ': ACTIVE$' "$port/state" || continue
    # RoCE names its interfaces in the GID table; IPoIB and iWARP hang them off the adapter.
    for netdev in $(cat "$port"/gid_attrs/ndevs/* 2>/dev/null | sort -u) \
      "$port"/../../device/net/*; do
      [[ -z $(ip -o address show dev "${netdev##*/}" scope global 2>/dev/null) ]] || return 0
    done
  done
  return 1
}

# on_rdma_device PROGRAM ARG...: runs it here if this machine has a device, and else in the guest.
on_rdma_device() {
  if has_rdma_device; then
    "$@"
  else
    "$checkout/scripts/guest" -- "$@"
  fi
}
