#include "util/resolver.hpp"

#include <netdb.h>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>

#include "util/fd.hpp"
#include "util/log.hpp"

namespace lazyverbs {
namespace {

struct NodeAndService {
  std::string node;
  std::string service;
};

NodeAndService split_uri(std::string_view rest) {
  rest = rest.substr(0, rest.find_first_of("/?"));
  const bool bracketed = rest.starts_with('[');
  if (bracketed) rest.remove_prefix(1);
  const std::string_view node = rest.substr(0, rest.find(bracketed ? ']' : ':'));
  rest.remove_prefix(node.size());
  rest.remove_prefix(std::min(rest.find_first_not_of("]:"), rest.size()));
  return {std::string(node), std::string(rest)};
}

}  // namespace

std::vector<Address> resolve(const char* node, const char* service, bool numeric_only) {
  NodeAndService name{node != nullptr ? node : "", service != nullptr ? service : ""};
  if (const size_t scheme = name.node.find("://");
      name.node.starts_with("fi_sockaddr") && scheme != std::string::npos) {
    name = split_uri(std::string_view(name.node).substr(scheme + 3));
  }
  if (std::strtoul(name.service.c_str(), nullptr, 10) > UINT16_MAX) {
    LV_INFO(CORE, "there is no port %s; give one up to 65535", name.service.c_str());
    return {};
  }
  addrinfo wanted{};
  wanted.ai_flags = AI_PASSIVE | (numeric_only ? AI_NUMERICHOST : 0);
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(name.node.empty() ? nullptr : name.node.c_str(),
                      name.service.empty() ? "0" : name.service.c_str(), &wanted, &first)) {
    LV_INFO(CORE, "cannot resolve node '%s' and service '%s': %s; give an IP address and a port",
            name.node.c_str(), name.service.c_str(), gai_strerror(error));
    return {};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const auto address = Address::parse(entry->ai_addr, entry->ai_addrlen)) {
      addresses.push_back(*address);
    }
  }
  return addresses;
}

Address source_for(const Address& destination) {
  const Fd probe(socket(destination.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  SocketAddress address = destination.with_port(1).socket_address();
  socklen_t size = sizeof address;
  if (!probe || connect(probe.get(), &address.any, size) != 0 ||
      getsockname(probe.get(), &address.any, &size) != 0) {
    return {};
  }
  return Address::parse(&address, size).value_or(Address()).with_port(0);
}

}  // namespace lazyverbs
