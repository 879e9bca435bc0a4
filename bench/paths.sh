# shellcheck shell=bash
# The paths that bench/instructions counts, and their limits.
# shellcheck disable=SC2034  # The variables here are for the scripts that source this file.

# The most instructions per operation that --check allows, by "PATH PHASE".
declare -A LIMITS=(
  ['lazyverbs inject']=1000
  ['lazyverbs send']=1200
  ['lazyverbs empty_poll']=170
)

PATHS=()
declare -A PROBE_OF PROVIDER_OF

# add_path NAME PROBE [PROVIDER]: PROBE is a program in bin/ of the build tree; see probe.h.
add_path() {
  PATHS+=("$1")
  PROBE_OF[$1]=$2
  PROVIDER_OF[$1]=${3-}
}

add_path bare-verbs probe_verbs
add_path lazyverbs probe_tagged lazyverbs
add_path rxm probe_tagged 'verbs;ofi_rxm'
