# shellcheck shell=bash
# What each part of bench/compare measures. Each prints its records, and fails if any run did.
# shellcheck disable=SC2154  # bench/compare sets the options.

KIB=1024 MIB=$((1024 * 1024))
FEW_TESTS=("latency=8,$((64 * KIB))" rate=8 "bandwidth=$((64 * KIB)),$MIB" "loaded=$MIB")
LARGE_SIZES=$((64 * KIB)),$((256 * KIB)),$MIB,$((4 * MIB))
SIZES=8,64,256,$KIB,$((4 * KIB)),$((16 * KIB)),$LARGE_SIZES
ALL_TESTS=("latency=$SIZES" rate=8 "bandwidth=${SIZES#8,}" "loaded=$((4 * MIB))")
LOCAL_TESTS=({fresh,used,busy}"=$((64 * KIB)),$MIB")
EMULATED_TESTS=("latency=8,$((4 * KIB)),$((64 * KIB))" rate=8
  "bandwidth=$((4 * KIB)),$((64 * KIB)),$((256 * KIB)),$MIB,$((4 * MIB))" "loaded=$((4 * MIB))")

note() { printf 'all\tnote\t0\t%s\n' "$*"; }

note_machine() {
  note "Host: $(sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -n 1), $(nproc) processors."
}

note_emulation() { note 'Soft-RoCE in the guest: times over the device are mostly emulation.'; }

measure_local() {
  local tests=("${ALL_TESTS[@]}" "${LOCAL_TESTS[@]}")
  [[ -z $quick ]] || tests=("${FEW_TESTS[@]}")
  note_machine
  "$checkout/bench/timed/run-timed" --tree "$tree" --runs "${runs:-25}" --milliseconds 20 \
    local-lazyverbs,local-shm,local-ucx,mpi-lazyverbs,mpi-sm,mpi-ucx "${tests[@]}"
}

measure_threads() {
  note_machine
  "$checkout/bench/threads/run-threads" --tree "$tree" --runs "${runs:-25}" \
    local-lazyverbs,local-shm,local-ucx
}

measure_verbs() {
  local run=("$checkout/bench/timed/run-timed" --tree "$tree") tests=("${ALL_TESTS[@]}")
  local contestants=lazyverbs,rxm,rxm-srx,lnx,ucx,bare-verbs
  if [[ -n $hosts ]]; then
    note "Between the hosts $hosts."
    run+=(--runs "${runs:-5}" --hosts "$hosts")
  elif has_rdma_device; then
    note_machine
    run+=(--runs "${runs:-5}")
  else
    note_machine
    note_emulation
    # The guest can neither download nor compile in good time.
    "${run[@]}" --prepare "$contestants" >/dev/null
    run=(on_rdma_device "${run[@]}" --runs "${runs:-9}" --milliseconds 400
      --window-bytes $((4 * MIB)) --perftest-bytes $((16 * MIB)) --rest-microseconds 200)
    tests=("${EMULATED_TESTS[@]}")
  fi
  [[ -z $quick ]] || { tests=("${FEW_TESTS[@]}") && run+=(--perftest-bytes "$MIB"); }
  "${run[@]}" "$contestants" "${tests[@]}"
}

# count_instructions PATHS: turns the JSON, which has a line for each path, into records.
count_instructions() {
  "$checkout/bench/instructions" --tree "$tree" --json --only "$1" | awk -F '"' -v OFS='\t' '
    $4 == "skipped" { print $2, $4, 0, $6; next }
    { for (i = 4; i < NF; i += 2) { count = $(i + 1); gsub(/[^0-9]/, "", count)
                                    print $2, $i, 8, count } }'
}

measure_instructions() {
  local status=0 paths=lazyverbs,bare-verbs,ucx
  [[ -n $quick ]] || paths+=,rxm,lnx,lnx-shm
  count_instructions local-lazyverbs,local-shm,local-ucx || status=$?
  count_instructions "$paths" && return "$status"
}

measure_scale() {
  local run=("$checkout/bench/scale/run-scale" --tree "$tree") status=0 memory_kib
  local addresses=10000,100000,1000000 peers=1,25,100,250 all=16,32 capped=32 ranks=8,80,128
  local rxm_peers=$peers rxm_all=$all
  note_machine
  has_rdma_device || note_emulation
  memory_kib=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
  if [[ -n $quick ]]; then
    addresses=10000 peers=1,4 rxm_peers=1,4 all=8 rxm_all=4 capped=8 ranks=8
  elif ! has_rdma_device || ((memory_kib < 16 * MIB)); then
    rxm_peers=1,8,25,50 rxm_all=16
    note 'rxm runs with at most 50 peers, and 16 all to all: more of its endpoints do not fit.'
    note 'With its SRQ it runs with at most 25, since 50 fail on Soft-RoCE.'
  fi
  "${run[@]}" {local-lazyverbs,local-shm}:node="$ranks" \
    local-lazyverbs:{workers,contexts}=64 || status=$?
  on_rdma_device "${run[@]}" {lazyverbs,rxm,rxm-srx}:av="$addresses" bare-verbs:bare=250 \
    lazyverbs:star="$peers" rxm:star="$rxm_peers" rxm-srx:star="${rxm_peers%,50}" \
    lazyverbs:all-to-all="$all" lazyverbs-capped:all-to-all="$capped" \
    lazyverbs:{workers,contexts}=64 \
    {rxm,rxm-srx}:all-to-all="$rxm_all" && return "$status"
}
