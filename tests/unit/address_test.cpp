// Addresses, and making them from text. Only numeric names are used, so nothing is looked up.
#include "util/address.hpp"

#include <criterion/criterion.h>

#include <cstring>

#include "support/check.hpp"
#include "util/resolver.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

Address address_of(const char* node, const char* service = "7471") {
  const std::vector<Address> addresses = resolve(node, service, true);
  CHECK_EQ(addresses.size(), 1);
  return addresses.front();
}

}  // namespace

Test(address, parses_whole_socket_addresses_at_any_alignment) {
  for (const Address& address : {address_of("192.0.2.1"), address_of("fe80::1%7")}) {
    const SocketAddress raw = address.socket_address();
    const size_t whole = address.socket_size();
    for (size_t size = 0; size <= whole; ++size) {
      // Exactly so long, for a sanitizer to see a read past the end.
      std::vector<char> bytes(1 + size);
      std::memcpy(bytes.data() + 1, &raw, size);
      const auto parsed = Address::parse(bytes.data() + 1, size);
      CHECK_EQ(parsed.has_value(), size == whole);
      if (!parsed) continue;
      const SocketAddress again = parsed->socket_address();
      CHECK(*parsed == address && std::memcmp(&again, &raw, whole) == 0);
    }
  }
  SocketAddress other{};
  other.any.sa_family = AF_UNIX;
  CHECK(!Address::parse(&other) && !Address::parse(nullptr));
}

Test(address, knows_its_kind_and_its_network) {
  CHECK(address_of("127.1.2.3").is_loopback() && address_of("::1").is_loopback());
  CHECK(!address_of("128.0.0.1").is_loopback() && !address_of("7f00::1").is_loopback());
  CHECK(address_of("0.0.0.0").is_wildcard() && !address_of("::1").is_wildcard());
  CHECK(address_of("fe80::1").is_link_local() && address_of("febf::1").is_link_local());
  CHECK(!address_of("fec0::1").is_link_local() && !address_of("254.128.0.1").is_link_local());

  const Address address = address_of("192.0.2.255");
  CHECK_EQ(address.network(32).text().c_str(), "192.0.2.255:0");
  CHECK_EQ(address.network(27).text().c_str(), "192.0.2.224:0");
  CHECK(address.network(0) == Address::wildcard(AF_INET));
  CHECK_EQ(address_of("2001:db8:0:ffff::1").network(57).text().c_str(), "[2001:db8:0:ff80::]:0");
  CHECK_EQ(Address().host_text().c_str(), "none");
}

Test(address, is_its_host_and_port_but_not_its_scope) {
  const Address theirs = address_of("fe80::1%7");
  const Address ours = theirs.seen_from(address_of("fe80::2%9"));
  CHECK_EQ(ours.socket_address().v6.sin6_scope_id, 9);
  CHECK(ours == theirs && ours.hash() == theirs.hash() && !(ours < theirs) && !(theirs < ours));
  CHECK_EQ(address_of("2001:db8::1").seen_from(ours).socket_address().v6.sin6_scope_id, 0);

  CHECK(ours != ours.with_port(1) && ours.same_host(ours.with_port(1)));
  CHECK(address_of("0.0.0.0") != address_of("::"));
  CHECK(address_of("192.0.2.1", "255") < address_of("192.0.2.1", "256"));
  CHECK(address_of("192.0.2.1", "9") < address_of("192.0.2.2", "1"));
}

Test(address, survives_the_trip_through_a_gid) {
  CHECK(address_of("192.0.2.1").as_ipv6() == address_of("::ffff:192.0.2.1").as_ipv6());
  for (const char* node : {"192.0.2.1", "2001:db8::1", "::1", "::"}) {
    const Address address = address_of(node, nullptr);
    CHECK(Address::from_ipv6(address.as_ipv6()) == address);
  }
}

Test(resolver, takes_numbers_and_libfabric_uris) {
  const auto text_of = [](const char* node) { return address_of(node, nullptr).text(); };
  CHECK_EQ(address_of("192.0.2.1", "65535").text().c_str(), "192.0.2.1:65535");
  CHECK_EQ(text_of("2001:DB8:0::1").c_str(), "[2001:db8::1]:0");
  CHECK_EQ(text_of("fi_sockaddr_in://192.0.2.1:7471").c_str(), "192.0.2.1:7471");
  CHECK_EQ(text_of("fi_sockaddr_in://192.0.2.1").c_str(), "192.0.2.1:0");
  CHECK_EQ(text_of("fi_sockaddr://192.0.2.1:7471/a?b=c").c_str(), "192.0.2.1:7471");
  CHECK_EQ(text_of("fi_sockaddr_in6://[2001:db8::1]:7471").c_str(), "[2001:db8::1]:7471");

  const std::vector<Address> wildcards = resolve(nullptr, "7471", true);
  CHECK(!wildcards.empty());
  for (const Address& address : wildcards) CHECK(address.is_wildcard() && address.port() == 7471);
  for (const char* bad :
       {"localhost", "192.0.2.256", "192.0.2.1:7471", "fi_sockaddr_in", "1::2::3"}) {
    const Note note(bad);
    CHECK(resolve(bad, nullptr, true).empty());
  }
}

// glibc keeps the low 16 bits, which would name somebody else's port.
Test(resolver, refuses_a_port_out_of_range) {
  for (const char* bad : {"-1", "65536", "74710"}) {
    const Note note(bad);
    CHECK(resolve("192.0.2.1", bad, true).empty());
  }
  CHECK(resolve("fi_sockaddr_in://192.0.2.1:74710", nullptr, true).empty());
}

Test(resolver, finds_the_source_of_a_route) {
  CHECK_EQ(source_for(address_of("127.0.0.1")).text().c_str(), "127.0.0.1:0");
  CHECK(!source_for(Address()).is_set());
}
