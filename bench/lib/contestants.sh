# shellcheck shell=bash
# The environment in which each contestant runs.

# shellcheck source=scripts/lib/provider.sh
source "${checkout:?}/scripts/lib/provider.sh"

# Contestants whose names start with local- or mpi- need no device.
needs_device() { [[ $1 != @(local|mpi)-* ]]; }

use_libfabric2() {
  export LD_LIBRARY_PATH=${LAZYVERBS_LIBFABRIC2:?}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# select_contestant NAME TREE: exports its environment.
select_contestant() {
  as_user=("${as_user[0]}" --unlimited-memlock) # Only lazyverbs does without.
  case $1 in
    lazyverbs) select_provider lazyverbs "$2" && export FI_LAZYVERBS_SHM=0 ;;
    unlimited)
      select_provider lazyverbs "$2" && export FI_LAZYVERBS_SHM=0
      as_user=("${as_user[0]}" --unlimited-memlock)
      ;;
    resuming) select_provider lazyverbs "$2" && export FI_LAZYVERBS_SHM=0 FI_LAZYVERBS_RESUME=1 ;;
    local-lazyverbs | mpi-lazyverbs)
      select_provider lazyverbs "$2" && export FI_LAZYVERBS_DEVICES=none FI_LAZYVERBS_SHM=1
      ;;
    rxm) select_provider 'verbs;ofi_rxm' ;;
    rxm-srx) select_provider 'verbs;ofi_rxm' && export FI_OFI_RXM_USE_SRX=1 ;;
    verbs) select_provider verbs ;;
    lnx | lnx-shm)
      select_provider 'verbs;ofi_rxm' && unset FI_PROVIDER
      # Both ends may be on one machine, and are to use the device all the same.
      [[ $1 == lnx-shm ]] || export FI_LNX_DISABLE_SHM=1
      # It links at most 16 domains, and rxm offers each device several times.
      local devices=(/sys/class/infiniband/*)
      export FI_LNX_PROV_LINKS=${FI_LNX_PROV_LINKS:-shm+verbs;ofi_rxm:${devices[0]##*/}}
      use_libfabric2
      ;;
    local-shm) select_provider shm && use_libfabric2 ;;
    # One device, like the others. rc is rc_verbs, or a faster driver where the adapter has one.
    ucx) export UCX_TLS=${UCX_TLS:-rc} UCX_MAX_RNDV_RAILS=${UCX_MAX_RNDV_RAILS:-1} ;;
    local-ucx | mpi-ucx) export UCX_TLS=sm ;;
    bare-verbs | mpi-sm) ;;
    *) die "no contestant '$1'" ;;
  esac
}

# record CONTESTANT COMMAND...: prints the command's "METRIC AT VALUE" lines behind the name, and
# a line of its own if it fails. Whatever else the libraries print goes to stderr.
record() {
  local contestant=$1 output status=0
  output=$("${@:2}") || status=$?
  awk -F '\t' -v name="$contestant" 'NF == 3 { print name FS $0; next }
    NF { print >"/dev/stderr" }' <<<"$output"
  ((status == 0)) || printf '%s\tfailed\t0\t%s\n' "$contestant" "status $status from: ${*:2}"
  return "$status"
}

record_skipped() { printf '%s\tskipped\t0\t%s\n' "$1" "$2"; }
