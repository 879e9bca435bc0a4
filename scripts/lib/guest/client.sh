# shellcheck shell=bash
# Runs one command in the guest of $state. inside/agent describes the other end.
# shellcheck disable=SC2154,SC2034  # Variables are shared with scripts/guest and machine.sh.

readonly FORWARDED_VARIABLES='^((FI|OMPI|MPIR|UCX|LD|CRITERION|LAZYVERBS)_.*|.*SAN_OPTIONS|PATH|HOME)$'
readonly CANCEL_SECONDS=20

job='' job_status=0

# claim_devices [COUNT]: keeps the devices as they are until this script ends, after changing
# their number if need be. Needs the set-up lock.
claim_devices() {
  local wanted=$1 present
  present=$(<"$state/devices")
  exec {devices_lock}>"$state/devices.lock"
  if [[ -n $wanted && $wanted != "$present" ]]; then
    flock -n "$devices_lock" ||
      die "the running guest has $present devices and is busy, so it cannot have $wanted now"
    echo "an unknown number of" >"$state/devices"
    run_job "$BOOT_SECONDS" /run/guest/set-devices "$wanted"
    ((job_status == 0)) || die "could not change to $wanted devices; restart the guest"
    echo "$wanted" >"$state/devices"
  fi
  flock -s "$devices_lock"
}

claim_slot() {
  local told=''
  while :; do
    for ((slot = 1; slot <= SLOTS; slot++)); do
      exec {slot_lock}>"$state/slot$slot.lock"
      flock -n "$slot_lock" && return
      exec {slot_lock}>&-
    done
    [[ -n $told ]] || step "The guest is running $SLOTS commands; waiting for one to end"
    told=yes
    sleep 0.2
  done
}

# Prints the request that inside/run-job reads.
describe_job() {
  local argv=("$@") environment=() name directory one_stream='' packages_changed_at
  for name in $(compgen -e); do
    [[ ! $name =~ $FORWARDED_VARIABLES ]] || environment+=("$name=${!name}")
  done
  directory=$(pwd -P)
  # Two streams would lose the order between them, which shows where they go to one place.
  [[ ! /proc/$$/fd/1 -ef /proc/$$/fd/2 ]] || one_stream=yes
  packages_changed_at=$(stat -c %Y /var/lib/dpkg/status 2>/dev/null) || true
  declare -p argv environment directory checkout one_stream packages_changed_at
}

# follow FILE: copies a growing file to stdout until the connection ends.
follow() {
  tail -c +1 -f -s 0.02 --pid="$connection" "$1" && return
  # Nobody reads our output any more, as after `| head`.
  kill -TERM $$
}

# await_reply SECONDS: 0 with job_status set, 1 if the guest is gone, 2 on timeout (0 is never).
await_reply() {
  local limit=() id reply
  (($1 == 0)) || limit=(-t "$1")
  while :; do
    read -r "${limit[@]}" -u "$from_guest" id reply || return $(($? > 128 ? 2 : 1))
    if [[ $id == "${job##*/}" && $reply == "ended "* ]]; then
      job_status=${reply#ended }
      return 0
    fi
  done
}

cancel_job() {
  (echo cancel >&"$to_guest") 2>/dev/null && await_reply "$CANCEL_SECONDS"
}

# Hangs up, and waits for the last of the output.
close_job() {
  exec {to_guest}>&- {from_guest}<&-
  kill "$connection" 2>/dev/null || true
  wait "$connection" "${followers[@]}" 2>/dev/null || true
  rm -rf "$job"
  job=''
  exec {slot_lock}>&-
}

abandon_job() {
  [[ -n $job ]] || return 0
  trap '' TERM
  cancel_job || true
  close_job
}

open_job() {
  local directory
  claim_slot
  directory=$(mktemp -d "$state/shared/job.XXXXXXXX")
  describe_job "$@" >"$directory/request"
  : >"$directory/stdout"
  : >"$directory/stderr"
  mkfifo "$directory/to-guest" "$directory/from-guest"
  socat -t 0 STDIO "UNIX-CONNECT:$state/slot$slot.socket" \
    <"$directory/to-guest" >"$directory/from-guest" 2>/dev/null &
  connection=$!
  exec {to_guest}>"$directory/to-guest" {from_guest}<"$directory/from-guest"
  # Only this process may hold the connection open, so that killing it hangs up.
  follow "$directory/stdout" {to_guest}>&- &
  followers=($!)
  follow "$directory/stderr" >&2 {to_guest}>&- &
  followers+=($!)
  job=$directory
  (echo "${job##*/}" >&"$to_guest") 2>/dev/null || true
}

# report_lost_guest CONSOLE-TEXT
report_lost_guest() {
  local crash='Oops|BUG|Kernel panic|general protection'
  if [[ $1 =~ $crash ]]; then
    grep -E -m 1 -A 60 "$crash" <<<"$1" >&2
    DIE_STATUS=$STATUS_OOPS die "the guest's kernel crashed"
  fi
  tail -q -n 15 - "$state/qemu.log" <<<"$1" >&2
  DIE_STATUS=$STATUS_DEAD die "the guest died or was stopped before the command ended"
}

# run_job TIMEOUT PROGRAM [ARG...]: sets job_status, or ends the script if the command did not end.
run_job() {
  local seconds=$1 outcome=0 cancelled=0 console_start console
  shift
  console_start=$(stat -c %s "$state/console")
  open_job "$@"
  await_reply "$seconds" || outcome=$?
  ((outcome != 2)) || cancel_job || cancelled=$?
  close_job

  console=$(tail -c +$((console_start + 1)) "$state/console" | tr -d '\r\0')
  ((outcome != 1 && cancelled != 1)) || report_lost_guest "$console"
  if [[ $console =~ WARNING:|BUG:|Out\ of\ memory|blocked\ for\ more ]]; then
    printf "guest: the guest's kernel complained meanwhile:\n%s\n" "$(head -n 60 <<<"$console")" >&2
  fi
  ((cancelled == 0)) || DIE_STATUS=$STATUS_DEAD \
    die "timed out after $seconds s, and the guest does not answer; see --stop"
  ((outcome == 0)) || DIE_STATUS=$STATUS_TIMEOUT die "timed out after $seconds s"
}
