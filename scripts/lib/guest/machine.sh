# shellcheck shell=bash
# Starts and stops QEMU. All that belongs to one guest lies in the directory $state.

# shellcheck disable=SC2154  # driver and suite come from scripts/guest.

# Commands at once. Each has a control socket and a 9p channel to itself.
readonly SLOTS=8
readonly BOOT_SECONDS=180

use_state_directory() {
  state=$1
  # A socket's path is short, and QEMU splits its options at commas.
  [[ $state == /* && $state != *,* && ${#state} -le 90 ]] ||
    die "$state must be an absolute path of at most 90 characters, without commas"
  [[ -d $state ]] || mkdir -m 700 "$state" 2>/dev/null || true
  [[ -d $state && -O $state && ! -L $state ]] ||
    die "$state is not a directory of yours; set LAZYVERBS_GUEST_DIR to another"
}

# Held while a guest boots, stops or changes its devices.
lock_setup() { exec {setup_lock}>"$state/setup.lock" && flock "$setup_lock"; }
unlock_setup() { exec {setup_lock}>&-; }

# QEMU holds this lock for as long as it lives, so a stale process id is never trusted.
machine_is_running() { ! flock -ns "$state/qemu.lock" true; }

# A caller that names no driver or kernel takes the running guest's.
require_kind_of_machine() {
  [[ $driver == @(rxe|$(<"$state/driver")) && (-z $suite || $suite == "$(<"$state/suite")") ]] ||
    die "the running guest has another driver or kernel; end it with --stop"
}

stop_machine() {
  machine_is_running || return 0
  # The guest has nothing to save: its writes reach the host by the end of each command.
  kill -KILL "$(<"$state/qemu.pid")" 2>/dev/null || true
  flock -s -w 30 "$state/qemu.lock" true || die "QEMU ($(<"$state/qemu.pid")) does not end"
  rm -rf "$state/shared" "$state/initrd"
}

# plug_in_cable SOCKET: adds to the caller's options. The first guest makes the socket.
plug_in_cable() {
  local server=on end=1
  [[ $1 == /* && $1 != *,* ]] || die "LAZYVERBS_GUEST_CABLE must be an absolute path without commas"
  [[ ! -S $1 ]] || server=off end=2
  options+=(-netdev "stream,id=cable,server=$server,addr.type=unix,addr.path=$1"
    -device "virtio-net-pci,netdev=cable,mac=02:00:00:00:00:0$end,romfile=")
}

# launch_qemu DEVICES attached|detached
launch_qemu() {
    local devices=$1 slot launcher=(setsid)
  # QEMU emulates the "fast" string instructions a byte at a time.
  local accelerator=(-accel 'tcg,thread=multi' -cpu 'max,erms=off,fsrm=off,la57=off')

  local export=local,security_model=none,multidevs=remap
  [[ $2 == detached ]] || launcher+=(setpriv --pdeathsig KILL)
  # Only on request: under some hypervisors /dev/kvm opens, and the guest then stops mid-boot.
  [[ ${LAZYVERBS_GUEST_KVM-} != 1 ]] || accelerator=(-accel kvm -cpu host)
  local kernel_line="console=ttyS0 loglevel=5 oops=panic panic=-1 mitigations=off maxcpus=1"
    # Zeroing pages is slow, and so is translating a library anew for each address that it gets.
  kernel_line+=" init_on_alloc=0 transparent_hugepage=madvise norandmaps"
  # If a busy host makes the watchdog give up the TSC, the kernel patches its scheduler's clock
  # while both processors run it, which can crash it under emulation.
  kernel_line+=" tsc=nowatchdog"
  kernel_line+=" no_timer_check cryptomgr.notests guest_devices=$devices guest_slots=$SLOTS"
  kernel_line+=" guest_driver=$driver"
  local options=("${accelerator[@]}" -smp 2 -m 4G -nodefaults -display none -no-reboot -nic none
    -kernel "$state/vmlinuz" -initrd "$state/initrd" -append "$kernel_line"
    -serial "file:$state/console" -device "virtio-serial,max_ports=$((SLOTS + 1))"
    -virtfs "$export,path=/,mount_tag=root,readonly=on"
    -virtfs "$export,path=$state/shared,mount_tag=shared")
  for ((slot = 1; slot <= SLOTS; slot++)); do
    options+=(-chardev "socket,id=control$slot,path=$state/slot$slot.socket,server=on,wait=off"
      -device "virtserialport,chardev=control$slot,nr=$slot"
      -virtfs "$export,path=/,mount_tag=slot$slot")
  done
  [[ -z ${LAZYVERBS_GUEST_CABLE-} ]] || plug_in_cable "$LAZYVERBS_GUEST_CABLE"

  local qemu_lock
  exec {qemu_lock}>"$state/qemu.lock" && flock "$qemu_lock"
  (
    cd / || exit
    # 9p keeps a descriptor for each file that the guest has open.
    ulimit -n "$(ulimit -Hn)"
    close_descriptors_except "$qemu_lock"
    exec "${launcher[@]}" qemu-system-x86_64 "${options[@]}"
  ) </dev/null >"$state/qemu.log" 2>&1 &
  echo $! >"$state/qemu.pid"
  disown
  exec {qemu_lock}>&-
}

# A lock or pipe of the caller's would otherwise stay open for as long as the guest runs.
close_descriptors_except() {
  local descriptor
  for descriptor in /proc/"$BASHPID"/fd/*; do
    descriptor=${descriptor##*/}
    ((descriptor <= 2 || descriptor == $1)) || exec {descriptor}>&-
  done
}

wait_for_boot() {
  local deadline=$((SECONDS + BOOT_SECONDS))
  until [[ -e $state/shared/ready ]]; do
    machine_is_running && ((SECONDS < deadline)) || return 1
    # QEMU only pauses on this.
    ! grep -q 'KVM internal error' "$state/qemu.log" || return 1
    sleep 0.2
  done
}

# boot_machine DEVICES attached|detached: an attached guest ends with this script.
boot_machine() {
  local attempt
  [[ $HOSTTYPE == x86_64 ]] || die "the guest runs this machine's programs, and only on x86-64"
  ensure_packages "${GUEST_PACKAGES[@]}"
  echo "$1" >"$state/devices"
  echo "$driver" >"$state/driver"
  echo "$suite" >"$state/suite"
  for attempt in first second; do
    prepare_image "$state"
    step "Booting the guest with $1 $driver devices on Linux $(<"$state/version")"
    rm -rf "$state/shared"
    mkdir "$state/shared"
    : >"$state/console"
    : >"$state/qemu.log"
    launch_qemu "$@"
    wait_for_boot && return
    stop_machine
    step "The $attempt attempt to boot failed:"
    tail -q -n 25 "$state/console" "$state/qemu.log" >&2
  done
  DIE_STATUS=$STATUS_DEAD die "the guest does not boot"
}
