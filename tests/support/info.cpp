#include "support/info.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "support/check.hpp"
#include "support/ports.hpp"

namespace support {
namespace {

std::atomic<bool> has_called_libfabric = false;

const char* other_provider() { return std::getenv("LAZYVERBS_TEST_PROVIDER"); }

int call_getinfo(const Info& hints, const Query& query, Info& answer) {
  has_called_libfabric = true;
  fi_info* list = nullptr;
  const int status =
      fi_getinfo(query.version, query.node, query.service, query.flags, hints.get(), &list);
  answer = Info(list);
  return status;
}

}  // namespace

bool is_testing_other_provider() { return other_provider() != nullptr; }

const char* provider_name() { return is_testing_other_provider() ? other_provider() : "lazyverbs"; }

Info::Info(Info&& other) noexcept : list_(std::exchange(other.list_, nullptr)) {}

Info& Info::operator=(Info&& other) noexcept {
  std::swap(list_, other.list_);
  return *this;
}

Info::~Info() { fi_freeinfo(list_); }

std::vector<fi_info*> Info::entries() const {
  std::vector<fi_info*> all;
  for (fi_info* entry = list_; entry != nullptr; entry = entry->next) all.push_back(entry);
  return all;
}

Info make_hints(fi_ep_type type) {
  if (type == FI_EP_DGRAM && is_testing_iwarp()) skip("iWARP has no datagrams");
  Info hints(fi_allocinfo());
  CHECK(hints.get() != nullptr);
  hints->ep_attr->type = type;
  hints->fabric_attr->prov_name = strdup(provider_name());
  return hints;
}

Info get_info(const Info& hints, const Query& query) {
  Info answer;
  CHECK_EQ(call_getinfo(hints, query, answer), 0);
  CHECK(answer.get() != nullptr);
  return answer;
}

int get_info_status(const Info& hints, const Query& query) {
  Info answer;
  return call_getinfo(hints, query, answer);
}

void set_setting(const char* name, const std::string& value) {
  check_libfabric_is_untouched();
  CHECK_EQ(setenv(name, value.c_str(), 1), 0);
}

void check_libfabric_is_untouched() { CHECK(!has_called_libfabric); }

}  // namespace support
