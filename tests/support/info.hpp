#pragma once

#include <rdma/fabric.h>

#include <string>
#include <vector>

namespace support {

constexpr uint32_t kApiVersion = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);

// "lazyverbs", unless LAZYVERBS_TEST_PROVIDER names another. That gives a second opinion on how a
// test reads libfabric's manual, on loopback if there is no device.
const char* provider_name();
bool is_testing_other_provider();

// Owns a list of fi_info.
class Info {
 public:
  explicit Info(fi_info* list = nullptr) : list_(list) {}
  Info(Info&& other) noexcept;
  Info& operator=(Info&& other) noexcept;
  ~Info();

  [[nodiscard]] fi_info* get() const { return list_; }
  fi_info* operator->() const { return list_; }
  [[nodiscard]] std::vector<fi_info*> entries() const;

 private:
  fi_info* list_;
};

// Asks for the provider under test and one type of endpoint, and offers no mode bits.
Info make_hints(fi_ep_type type = FI_EP_RDM);

// The arguments of fi_getinfo beside its hints.
struct Query {
  const char* node = nullptr;
  const char* service = nullptr;
  uint64_t flags = 0;
  uint32_t version = kApiVersion;
};

// Fails the test unless there is an answer.
Info get_info(const Info& hints, const Query& query = {});

// What fi_getinfo returns.
int get_info_status(const Info& hints, const Query& query = {});

// Sets an environment variable for libfabric or the provider. Both read theirs only once, so
// this fails if it comes too late.
void set_setting(const char* name, const std::string& value);

// Fails if this process has called fi_getinfo.
void check_libfabric_is_untouched();

}  // namespace support
