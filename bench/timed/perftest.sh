# shellcheck shell=bash
# Bare verbs through perftest: ib_send_lat for latency, and ib_read_bw for bandwidth.
# shellcheck disable=SC2154  # run-timed sets hosts, window_bytes and perftest_bytes.

clamp() { echo $(($1 < $2 ? $2 : $1 > $3 ? $3 : $1)); }

# perftest_pair PROGRAM ARG...: prints what the connecting end prints.
perftest_pair() {
  local options listener attempt output status address=${hosts[0]-127.0.0.1}
  read -ra options <<<"-F -p $(choose_port) ${LAZYVERBS_PERFTEST_OPTIONS-}"
  become_end bare-verbs first "$@" "${options[@]}" >/dev/null &
  listener=$!
  # perftest does not wait for its listener.
  for ((attempt = 0; attempt < 40; attempt++)); do
    sleep 0.3
    status=0
    output=$(become_end bare-verbs second "$@" "${options[@]}" "${address#*@}" 2>&1) || status=$?
    [[ $output == *"Couldn't connect"* ]] || break
  done
  if ((status == 0)); then echo "$output"; else echo "$output" >&2; fi
  finish_pair "$listener" "$status"
}

# perftest_point METRIC SIZE COLUMN FACTOR PROGRAM ARG...
perftest_point() {
  perftest_pair "${@:5}" -s "$2" | awk -v metric="$1" -v size="$2" -v column="$3" -v factor="$4" '
    $1 == size { print metric "\t" size "\t" $column * factor; found = 1 }
    END { exit !found }'
}

# run_perftest TEST=SIZES...
run_perftest() {
  local test size sizes iterations
  for test; do
    IFS=, read -ra sizes <<<"${test#*=}"
    for size in "${sizes[@]}"; do
      # A small message costs about as much as a page of data.
      iterations=$(clamp $((perftest_bytes / (size + 4096))) 5 100000)
      case $test in
        # The mean, as for the others.
        latency=*) perftest_point latency_us "$size" 6 1 ib_send_lat -n "$iterations" || return ;;
        # Its MB is 2^20 bytes.
        bandwidth=*)
          perftest_point bandwidth_MBps "$size" 4 1.048576 ib_read_bw -n "$iterations" --noPeak \
            -t "$(clamp $((window_bytes / size)) 2 $((iterations < 64 ? iterations : 64)))" || return
          ;;
      esac
    done
  done
}
