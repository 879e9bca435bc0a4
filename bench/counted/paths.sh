# shellcheck shell=bash
# The paths that bench/instructions counts, and their limits.
# shellcheck disable=SC2034  # The variables here are for the scripts that source this file.

# The most instructions per operation that --check allows, by "PATH PHASE". Each is at most 3% above
# the count in docs/performance.md.
declare -A LIMITS=(
  ['lazyverbs inject']=683
  ['lazyverbs send']=790
  ['lazyverbs empty_poll']=82
  ['lazyverbs ping_pong']=888
  ['lazyverbs more']=779
  ['lazyverbs write']=510
  ['lazyverbs early_key']=542
  ['lazyverbs own_key']=543
  ['lazyverbs safe_inject']=683
  ['lazyverbs safe_send']=790
  ['lazyverbs safe_poll']=82
  ['resuming inject']=732
  ['resuming send']=838
  ['resuming empty_poll']=82
  ['resuming ping_pong']=1002
  ['resuming write']=606
  ['delivery send']=917
  ['msg-lazyverbs inject']=595
  ['msg-lazyverbs send']=698
  ['msg-lazyverbs empty_poll']=85
  ['local-lazyverbs inject']=299
  ['local-lazyverbs send']=360
  ['local-lazyverbs empty_poll']=44
  ['local-lazyverbs ping_pong']=457
  ['local-lazyverbs write']=490
  ['local-lazyverbs early_key']=490
  ['local-lazyverbs own_key']=742
  ['local-lazyverbs safe_inject']=299
  ['local-lazyverbs safe_send']=360
  ['local-lazyverbs safe_poll']=44
  ['local-models context_inject']=335
  ['local-models context_send']=395
  ['local-models shared_inject']=388
  ['local-models shared_send']=457
  ['local-models shared_poll']=71
)

# "PATH PHASE PERCENT OTHER-PATH OTHER-PHASE": at most this share of the other count of the same run.
RELATIVE_LIMITS=(
  'lazyverbs posted 110 lazyverbs inject'
  'lazyverbs unexpected 110 lazyverbs inject'
  'lazyverbs many_peers 110 lazyverbs inject'
  'lazyverbs directed 110 lazyverbs inject'
  'local-lazyverbs many_peers 110 local-lazyverbs inject'
  'local-lazyverbs directed 110 local-lazyverbs inject'
  'local-lazyverbs full_peers 110 local-lazyverbs inject'
  'local-lazyverbs posted 110 local-lazyverbs inject'
  'local-lazyverbs unexpected 110 local-lazyverbs inject'
  'local-models '{completion,endpoint}'_inject 103 local-models inject'
  'local-models '{completion,endpoint}'_send 103 local-models send'
  'local-models '{completion,endpoint}'_poll 103 local-models empty_poll'
  'msg-lazyverbs inject 100 msg-verbs inject'
  'msg-lazyverbs send 100 msg-verbs send'
)

PATHS=()
declare -A PROBE_OF CONTESTANT_OF WORDS_OF

# add_path NAME PROBE CONTESTANT [WORD...]: PROBE is a program in bin/ of the build tree, and the
# words are its arguments; see probe.c.
add_path() {
  PATHS+=("$1")
  PROBE_OF[$1]=$2
  CONTESTANT_OF[$1]=$3
  WORDS_OF[$1]=${*:4}
}

add_path bare-verbs probe_verbs bare-verbs ping_pong write
add_path lazyverbs probe_tagged lazyverbs ping_pong write keys thread_safe more matching crowd
add_path resuming probe_tagged resuming ping_pong write
add_path models probe_tagged lazyverbs models
add_path delivery probe_tagged lazyverbs delivery
add_path rxm probe_tagged rxm ping_pong write thread_safe
add_path lnx probe_tagged lnx ping_pong
add_path lnx-shm probe_tagged lnx-shm local ping_pong
add_path ucx probe_ucx ucx ping_pong write thread_safe
add_path msg-lazyverbs probe_msg lazyverbs
add_path msg-verbs probe_msg verbs
add_path local-lazyverbs probe_tagged local-lazyverbs local ping_pong write keys thread_safe \
  matching crowd
add_path local-models probe_tagged local-lazyverbs local models
add_path local-shm probe_tagged local-shm local ping_pong write thread_safe
add_path local-ucx probe_ucx local-ucx local ping_pong write thread_safe
