// The machine's RDMA ports according to the kernel. Asking the provider instead would turn a
// broken discovery into skipped tests.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace support {

struct Port {
  std::string device;
  bool is_first_of_device = true;
  bool is_iwarp = false;
  std::string ipv4;
  std::string ipv6;  // Empty without a global address.
  uint32_t ipv4_subnet = 0;
};

// Those that are active and have an IPv4 address.
const std::vector<Port>& active_ports();

// Whether RDM tests run over shared memory, in the node-local domain, and not over verbs.
// LAZYVERBS_TEST_LINK=shm or verbs chooses; by default a machine without a device does.
bool is_testing_shared_memory();

// Whether RDM endpoints are told to connect by TCP.
bool is_testing_tcp_wireup();

// Whether verbs is the link under test, and test_port(0) is iWARP.
bool is_testing_iwarp();

// Skips the test unless verbs is the link under test, on InfiniBand or RoCE.
void require_ib_transport();

// The same, and unless RDM endpoints connect through librdmacm.
void require_ib_rdmacm();

// Has RDM endpoints connect by TCP, or else skips the test. Call it before libfabric.
void use_tcp_wireup();

// Skips the test unless there is one, and verbs is the link under test.
void require_device();

// Skips the test unless RDM endpoints have a link to run over.
void require_link();

// Skips the test unless shared memory is the link under test.
void require_shared_memory();

// The address that an RDM endpoint has on test_port(index), or in the node-local domain.
std::string test_host(size_t index, bool is_ipv6 = false);

// One of the ports that can reach the first. The index wraps, so one device serves any test.
const Port& test_port(size_t index);

// Skips the test unless test_port(0) and test_port(1) have IPv6 addresses.
void require_ipv6();

// Skips the test outside the guest, where no address is known to be unused.
void require_guest_network();

}  // namespace support
