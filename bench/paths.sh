# shellcheck shell=bash
# The paths that bench/instructions counts, and their limits.
# shellcheck disable=SC2034  # The variables here are for the scripts that source this file.

# The most instructions per operation that --check allows, by "PATH PHASE".
declare -A LIMITS=(
  ['lazyverbs inject']=720
  ['lazyverbs send']=830
  ['lazyverbs empty_poll']=110
  ['msg-lazyverbs inject']=600
  ['msg-lazyverbs send']=710
)

# "PATH PHASE PERCENT OTHER-PATH": at most this share of the other path's count in the same run.
RELATIVE_LIMITS=(
  'msg-lazyverbs inject 100 msg-verbs'
  'msg-lazyverbs send 100 msg-verbs'
)

PATHS=()
declare -A PROBE_OF PROVIDER_OF VARIANT_OF

# add_path NAME PROBE [PROVIDER [VARIANT]]: PROBE is a program in bin/ of the build tree; see probe.h.
add_path() {
  PATHS+=("$1")
  PROBE_OF[$1]=$2
  PROVIDER_OF[$1]=${3-}
  VARIANT_OF[$1]=${4-}
}

add_path bare-verbs probe_verbs
add_path lazyverbs probe_tagged lazyverbs
add_path delivery probe_tagged lazyverbs delivery
add_path rxm probe_tagged 'verbs;ofi_rxm'
add_path msg-lazyverbs probe_msg lazyverbs
add_path msg-verbs probe_msg verbs
