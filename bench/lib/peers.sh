# shellcheck shell=bash
# Finds or installs the libraries that lazyverbs is compared with, and builds against them.
# shellcheck disable=SC2034  # skip_reason is for the scripts that source this file.

# shellcheck source=scripts/lib/mpi.sh
source "${checkout:?}/scripts/lib/mpi.sh"

skip_reason=''

# provide_peer VARIABLE PACKAGE VERSION FILE: FILE shows that the installation is the right one.
provide_peer() {
  # First in a subshell, because a failed installation ends the shell that it runs in.
  if ! (provide_package "$1" "$2" "$3") || ! provide_package "$1" "$2" "$3"; then
    skip_reason="micromamba is missing or could not install $2 $3, and $1 is not set"
    return 1
  fi
  [[ -e ${!1}/$4 ]] && return
  skip_reason="the directory in $1 has no $4"
  return 1
}

# build_against PREFIX PROGRAM COMPILER ARG...: runs in bench/, unless PROGRAM is up to date.
build_against() {
  local prefix=$1 program=$2
  [[ -x $program && -f $program.prefix && $(<"$program.prefix") == "$prefix" &&
    -z $(find "$checkout/bench" -name '*.[ch]' -newer "$program") ]] && return
  step "Building ${program##*/}"
  if ! (cd "$checkout/bench" && "${@:3}" common/support.c -O2 -g -D_GNU_SOURCE -Wall -Wextra \
    -Wshadow -Wconversion -isystem "$prefix/include" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" \
    -o "$program" >&2); then
    skip_reason="${program##*/} does not build against $prefix"
    return 1
  fi
  echo "$prefix" >"$program.prefix"
}

# prepare_peer CONTESTANT PROGRAM: fails, with skip_reason set, if it cannot run here.
prepare_peer() {
  local sources=(timed/{channel,distance,driver,link_ucx,loops,steps}.c)
  case $1 in
    ucx | local-ucx)
      [[ $2 != */probe_ucx ]] || sources=(counted/{path_ucx,probe}.c)
      [[ $2 != */threads_ucx ]] || sources=(threads/{rate,worker_ucx}.c)
      provide_peer LAZYVERBS_UCX ucx 1.22 include/ucp/api/ucp.h &&
        build_against "$LAZYVERBS_UCX" "$2" "${CC:-cc}" "${sources[@]}" -lucp -lucs -pthread
      ;;
    local-shm | lnx | lnx-shm) provide_peer LAZYVERBS_LIBFABRIC2 libfabric 2.6 lib/libfabric.so.1 ;;
    mpi-*)
      provide_peer LAZYVERBS_OPENMPI5 openmpi 5 bin/mpicc &&
        build_against "$LAZYVERBS_OPENMPI5" "$2" env OMPI_CC="${CC:-cc}" \
          "$LAZYVERBS_OPENMPI5/bin/mpicc" timed/{distance,mpi}.c
      ;;
    bare-verbs)
      skip_reason='perftest is not installed'
      [[ $2 == */probe_verbs ]] || command -v ib_read_bw >/dev/null
      ;;
  esac
}
