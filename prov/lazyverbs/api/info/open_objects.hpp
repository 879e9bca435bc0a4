// The fabrics and domains that are open, which hints can name and entries refer to.
#pragma once

#include <rdma/fabric.h>

#include <string>
#include <vector>

#include "mr/region.hpp"
#include "util/list.hpp"

namespace lazyverbs {

// Without a domain, it stands for the fabric alone.
struct OpenObject {
  fid_fabric* fabric = nullptr;
  // The domain's, if there is one.
  std::string name{};
  fid_domain* domain = nullptr;
  bool is_direct = false;
  uint32_t address_format = 0;
  fi_threading threading{};
  fi_progress data_progress{};
  int mr_mode = 0;
  MrMode regions{};
  uint32_t tclass = 0;
  std::vector<std::byte> auth_key{};
  bool takes_device_memory = false;

  // Whether the entry's endpoints can be opened in it, and get all that the entry promises.
  bool serves(const fi_info& entry) const;
};

// Lists an object for as long as it lives. A forked child starts with none.
class OpenObjectListing : public ListNode<> {
 public:
  explicit OpenObjectListing(OpenObject object);
  ~OpenObjectListing();

  // The oldest first.
  static std::vector<OpenObject> all();

 private:
  OpenObject object_;
};

// The open fabric and domain of one query's entries.
class Handles {
 public:
  explicit Handles(const fi_info& hints);

  bool are_required() const {
    return is_binding_ && (hinted_.domain != nullptr || fabric_ != nullptr);
  }
  // A domain that the hints name decides what they leave open.
  void adopt_models(fi_domain_attr& attributes) const;
  // False if the entry cannot have those that are required.
  bool fill_in(fi_info& entry) const;

 private:
  bool refer_to(fid_fabric* fabric, fid_domain* domain, fi_info& entry) const;

  const std::vector<OpenObject> open_ = OpenObjectListing::all();
  fi_domain_attr hinted_{};
  fid_fabric* fabric_ = nullptr;
  bool is_binding_ = true;
};

// Of a domain that is opened from this entry.
MrMode mr_mode_of(const fi_info& info);

// Whether the application makes one call at a time to each endpoint, queue and counter. Under
// FI_THREAD_FID, a send and a receive may still meet.
inline bool serialises_each_object(fi_threading threading) {
  // FI_THREAD_ENDPOINT, which libfabric 2 deprecates, is the last.
  return threading >= FI_THREAD_DOMAIN;
}

// For MSG and DGRAM endpoints, whose keys and descriptors are the device's own.
inline bool is_direct(const fi_info& info) {
  return info.ep_attr != nullptr &&
         (info.ep_attr->type == FI_EP_MSG || info.ep_attr->type == FI_EP_DGRAM);
}

}  // namespace lazyverbs
