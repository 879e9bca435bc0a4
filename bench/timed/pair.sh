# shellcheck shell=bash
# Starts the two ends of a test, here or on the hosts in the array `hosts`.
# shellcheck disable=SC2154  # run-timed sets tree and hosts.

# become_end CONTESTANT first|second PROGRAM ARG...: replaces the shell.
become_end() {
  local name launcher host=${hosts[0]-} settings=()
  local command=("${checkout:?}/bench/timed/run-end" "$tree" "$@")
  [[ -n $host ]] || exec "${command[@]}"
  [[ $2 == first ]] || host=${hosts[1]}
  for name in $(compgen -e | grep -E '^(FI|UCX|LAZYVERBS)_'); do settings+=("$name=${!name}"); done
  read -ra launcher <<<"${LAZYVERBS_LAUNCHER:-ssh}"
  exec "${launcher[@]}" "$host" "$(printf '%q ' env "${settings[@]}" "${command[@]}")" </dev/null
}

# Below the ports that the kernel hands out.
choose_port() { echo $((20000 + RANDOM % 10000)); }

# finish_pair LISTENER STATUS: waits for the listening end, or ends it if the other one failed.
finish_pair() {
  (($2 == 0)) || kill "$1" 2>/dev/null || true
  wait "$1" && return "$2"
}

# run_driver CONTESTANT PROGRAM ARG...
run_driver() {
  local port listener status=0 address=127.0.0.1
  port=$(choose_port)
  # A host's own name often resolves to its loopback address.
  ((${#hosts[@]} == 0)) || address=0.0.0.0
  become_end "$1" first "$2" --listen --host "$address" --port "$port" "${@:3}" >&2 &
  listener=$!
  address=${hosts[0]-127.0.0.1}
  (become_end "$1" second "$2" --host "${address#*@}" --port "$port" "${@:3}") || status=$?
  finish_pair "$listener" "$status"
}
