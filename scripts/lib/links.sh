# shellcheck shell=bash
# Disturbs the links of the guest's devices, each by its number. It runs in the guest, as root.

PATH=$PATH:/usr/sbin:/sbin

# cut_link N pulled|inward|outward: the last two lose all packets of one direction, in silence.
cut_link() {
  case $2 in
    pulled) ip link set "port$1" down ;;
    inward) tc qdisc replace dev "port$1" root netem loss 100% ;;
    outward) tc qdisc replace dev "net$1" root netem loss 100% ;;
  esac
}

# shape_link N KBIT: what goes to the device. Its queue holds all that is ever in flight.
shape_link() { tc qdisc replace dev "port$1" root tbf rate "$2kbit" burst 16kb limit 64mb; }

# restore_links N...
restore_links() {
  local link
  for link; do
    echo "qdisc del dev port$link root"
    echo "qdisc del dev net$link root"
  done | tc -force -batch - 2>/dev/null || true
  printf 'link set port%s up\n' "$@" | ip -batch -
}
