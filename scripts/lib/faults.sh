# shellcheck shell=bash
# What scripts/faults and scripts/soak share.

export LAZYVERBS_TEST_LINK=verbs

# choose_link NAME
choose_link() {
  [[ $1 == @(verbs|shm) ]] || die "--link takes verbs or shm"
  LAZYVERBS_TEST_LINK=$1
}

# build_fault_tests SANITIZE TARGET...: sets $tree.
build_fault_tests() {
  ensure_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
  if [[ -n $1 ]]; then
    tree=${checkout:?}/build/asan && build_tree asan --enable-sanitizers
  else
    # The wrapper follows the plugin's heap through operator new, which a static runtime hides.
    tree=$checkout/build/faults && build_tree faults --disable-static-runtime
  fi
  build_tests "${tree##*/}" bin/fault-tests "${@:2}"
}

# run_tests NAME=VALUE... PROGRAM ARG...: over the chosen transport, one test at a time.
run_tests() {
  local place=(on_rdma_device)
  [[ $LAZYVERBS_TEST_LINK == verbs ]] || place=()
  # Leaks are found after a test has passed. Criterion then ignores an exit status, but not a signal.
  ASAN_OPTIONS=abort_on_error=1:verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS} \
    "${place[@]}" env "$@" --jobs 1 2>&1 | sed -u '/Running thread [0-9]* was not suspended/d'
}

# print_counts LOG: adds up the figures that the tests have printed.
print_counts() {
  awk '$1 == "count:" { number = $2; $1 = $2 = ""; total[$0] += number }
    END { for (name in total) printf "%9d%s\n", total[name], name }' "$1" | sort -k 2
}
