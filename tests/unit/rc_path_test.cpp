// The paths that the TCP connector works out. No test here has InfiniBand, so its tables are made
// up.
#include "verbs/rc_path.hpp"

#include <arpa/inet.h>
#include <criterion/criterion.h>

#include "support/check.hpp"
#include "util/settings.hpp"
#include "verbs/port_tables.hpp"

using namespace lazyverbs;

namespace {

ibv_gid_entry gid_entry(uint32_t index, const char* gid, ibv_gid_type type = IBV_GID_TYPE_ROCE_V2) {
  ibv_gid_entry entry{};
  CHECK_EQ(inet_pton(AF_INET6, gid, entry.gid.raw), 1);
  entry.gid_index = index;
  entry.gid_type = type;
  return entry;
}

lazyverbs::Address ip_of(const char* gid) {
  return lazyverbs::Address::from_ipv6(std::to_array(gid_entry(0, gid).gid.raw));
}

int gid_index_for(std::span<const ibv_gid_entry> table, const lazyverbs::Address& local,
                  std::optional<ibv_gid_entry> peer = {}) {
  const std::optional<ibv_gid_entry> chosen = choose_gid(table, local, peer ? &*peer : nullptr);
  return chosen ? static_cast<int>(chosen->gid_index) : -1;
}

QpAddress on_infiniband(const char* gid, uint16_t lid, ibv_mtu mtu) {
  return {.gid = std::to_array(gid_entry(0, gid).gid.raw),
          .qp_number = 100U + lid,
          .psn = 200U + lid,
          .lid = lid,
          .gid_type = IBV_GID_TYPE_IB,
          .mtu = static_cast<uint8_t>(mtu),
          .reads_in = 16,
          .reads_out = 128};
}

}  // namespace

Test(rc_path, roce_takes_version_2_of_its_own_address_or_else_the_best) {
  // As mlx5 fills it.
  const std::array table{gid_entry(0, "fe80::1", IBV_GID_TYPE_ROCE_V1),
                         gid_entry(1, "fe80::1"),
                         gid_entry(2, "2001:db8::1", IBV_GID_TYPE_ROCE_V1),
                         gid_entry(3, "2001:db8::1"),
                         gid_entry(4, "::ffff:10.1.0.1", IBV_GID_TYPE_ROCE_V1),
                         gid_entry(5, "::ffff:10.1.0.1"),
                         gid_entry(7, "::ffff:10.2.0.1")};
  const lazyverbs::Address elsewhere = ip_of("::ffff:192.0.2.1");
  CHECK_EQ(gid_index_for(table, elsewhere), 5);
  CHECK_EQ(gid_index_for(table, ip_of("::ffff:10.2.0.1")), 7);
  CHECK_EQ(gid_index_for(table, ip_of("2001:db8::1")), 3);
  CHECK_EQ(gid_index_for(std::span(table).first(2), elsewhere), 1);

  CHECK_EQ(gid_index_for(table, elsewhere, gid_entry(0, "::ffff:10.2.0.9")), 7);
  CHECK_EQ(gid_index_for(table, elsewhere, gid_entry(0, "fe80::9")), 1);
  CHECK_EQ(gid_index_for(table, elsewhere, gid_entry(0, "2001:db8::9", IBV_GID_TYPE_ROCE_V1)), 2);
  CHECK_EQ(gid_index_for(table, elsewhere, gid_entry(0, "fe80::9", IBV_GID_TYPE_IB)), -1);
  CHECK_EQ(gid_index_for(std::span(table).first(4), elsewhere, gid_entry(0, "::ffff:10.2.0.9")),
           -1);
}

Test(rc_path, infiniband_takes_its_first_gid_whatever_the_subnet) {
  const std::array table{gid_entry(0, "fe80::1", IBV_GID_TYPE_IB),
                         gid_entry(1, "fe80::2", IBV_GID_TYPE_IB)};
  CHECK_EQ(gid_index_for(table, ip_of("fe80::2")), 0);
  CHECK_EQ(gid_index_for(table, {}, gid_entry(0, "fec0::9", IBV_GID_TYPE_IB)), 0);
  CHECK_EQ(gid_index_for(table, {}, gid_entry(0, "fe80::9")), -1);
}

Test(rc_path, infiniband_goes_by_lid_and_adds_a_global_header_only_where_needed) {
  define_settings();
  LocalQp own{on_infiniband("fe80::1", 1, IBV_MTU_4096), 3, 0};
  own.address.service_level = 2;
  QpAddress peer = on_infiniband("fe80::2", 2, IBV_MTU_2048);
  peer.reads_out = 4;
  const ibv_qp_attr path = path_between(own, peer, 2);
  CHECK_EQ(path.ah_attr.dlid, 2);
  CHECK_EQ(path.ah_attr.sl, 2);
  CHECK_EQ(path.ah_attr.port_num, 2);
  CHECK_EQ(path.ah_attr.is_global, 0);
  CHECK_EQ(path.pkey_index, 3);
  CHECK_EQ(path.path_mtu, IBV_MTU_2048);
  CHECK_EQ(path.dest_qp_num, 102);
  CHECK_EQ(path.sq_psn, 201);
  CHECK_EQ(path.rq_psn, 202);
  CHECK_EQ(path.max_rd_atomic, 16);
  CHECK_EQ(path.max_dest_rd_atomic, 4);

  CHECK_EQ(path_between(own, on_infiniband("fec0::2", 2, IBV_MTU_2048), 1).ah_attr.is_global, 1);
  peer.needs_grh = 1;
  CHECK_EQ(path_between(own, peer, 1).ah_attr.is_global, 1);
}

Test(rc_path, the_adapter_gives_up_within_half_the_timeout) {
  using namespace std::chrono_literals;
  CHECK_EQ(ack_timeout_within(24h, 6), 18);
  CHECK_EQ(ack_timeout_within(20s, 6), 18);
  CHECK_EQ(ack_timeout_within(15s, 6), 17);
  CHECK_EQ(ack_timeout_within(2s, 6), 15);
  CHECK_EQ(ack_timeout_within(100ms, 6), 14);
}
