#include "api/info/open_objects.hpp"
#include "api/info/offer.hpp"
#include "util/log.hpp"

#include <pthread.h>
#include <rdma/fi_domain.h>

#include <strings.h>
#include <algorithm>
#include <cstring>
#include <mutex>
#include <span>

namespace lazyverbs {
namespace {

constinit std::mutex listings_mutex;

List<OpenObjectListing>& listings() {
  static List<OpenObjectListing> list;
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { listings_mutex.lock(); }, [] { listings_mutex.unlock(); },
                     [] {
                       while (!list.empty()) list.pop_front();
                       listings_mutex.unlock();
                     });
  return list;
}

}  // namespace

// Without RMA an entry says nothing of keys, and Open MPI goes on to use such a domain for RMA in
// the basic mode.
MrMode mr_mode_of(const fi_info& info) {
  if (is_direct(info) || (info.caps & kOneSidedCaps) == 0) return {};
  const int bits =
      info.domain_attr->mr_mode == kBasicMrMode ? kRemoteMrMode : info.domain_attr->mr_mode;
  return {.has_provider_keys = (bits & FI_MR_PROV_KEY) != 0,
          .has_virtual_addresses = (bits & FI_MR_VIRT_ADDR) != 0,
          .is_allocated = (bits & FI_MR_ALLOCATED) != 0,
          .counts_accesses = (info.caps & FI_RMA_EVENT) != 0};
}

bool OpenObject::serves(const fi_info& entry) const {
  if (domain == nullptr) return name == entry.fabric_attr->name;
  const fi_domain_attr& wanted = *entry.domain_attr;
  const auto key = std::as_bytes(std::span(wanted.auth_key, wanted.auth_key_size));
  MrMode needed = mr_mode_of(entry);
  needed.counts_accesses |= regions.counts_accesses;
  return name == wanted.name && ((entry.caps & kOneSidedCaps) == 0 || needed == regions) &&
         is_direct == lazyverbs::is_direct(entry) && address_format == entry.addr_format &&
         (takes_device_memory || (entry.caps & FI_HMEM) == 0) &&
         (threading != FI_THREAD_DOMAIN || wanted.threading == FI_THREAD_DOMAIN) &&
         (!serialises_each_object(threading) || serialises_each_object(wanted.threading)) &&
         (data_progress == FI_PROGRESS_AUTO || wanted.data_progress != FI_PROGRESS_AUTO ||
          is_direct) &&
         (is_direct || (mr_mode & ~wanted.mr_mode & FI_MR_ALLOCATED) == 0) &&
         (wanted.tclass == FI_TC_UNSPEC || wanted.tclass == tclass) &&
         (key.empty() || std::ranges::equal(key, auth_key));
}

OpenObjectListing::OpenObjectListing(OpenObject object) : object_(std::move(object)) {
  List<OpenObjectListing>& list = listings();
  const std::lock_guard guard(listings_mutex);
  list.push_back(*this);
}

OpenObjectListing::~OpenObjectListing() {
  const std::lock_guard guard(listings_mutex);
  detach();
}

std::vector<OpenObject> OpenObjectListing::all() {
  List<OpenObjectListing>& list = listings();
  std::vector<OpenObject> objects;
  const std::lock_guard guard(listings_mutex);
  for (const OpenObjectListing& listing : list) objects.push_back(listing.object_);
  return objects;
}

Handles::Handles(const fi_info& hints) {
  if (hints.domain_attr != nullptr) hinted_ = *hints.domain_attr;
  const fi_fabric_attr* fabric = hints.fabric_attr;
  if (fabric == nullptr) return;
  fabric_ = fabric->fabric;
  // Programs change an earlier entry and ask again, unaware of the handles that we put in it.
  is_binding_ = fabric->name == nullptr || fabric->prov_name == nullptr ||
                strncasecmp(fabric->prov_name, provider().name, std::strlen(provider().name)) != 0;
}

void Handles::adopt_models(fi_domain_attr& attributes) const {
  const auto domain = std::ranges::find(open_, hinted_.domain, &OpenObject::domain);
  if (hinted_.domain == nullptr || domain == open_.end()) return;
  if (hinted_.threading == 0 && domain->threading != 0) attributes.threading = domain->threading;
  if (hinted_.data_progress == 0 && domain->data_progress != 0)
    attributes.data_progress = domain->data_progress;
  attributes.mr_mode |= domain->mr_mode & hinted_.mr_mode & FI_MR_ALLOCATED;
  // What a program tolerates need not be used.
  if (!domain->regions.has_provider_keys) attributes.mr_mode &= ~FI_MR_PROV_KEY;
  if (!domain->regions.has_virtual_addresses) attributes.mr_mode &= ~FI_MR_VIRT_ADDR;
  if (!domain->regions.is_allocated) attributes.mr_mode &= ~FI_MR_ALLOCATED;
}

bool Handles::fill_in(fi_info& entry) const {
  return refer_to(fabric_, hinted_.domain, entry) ||
         (!is_binding_ && refer_to(nullptr, nullptr, entry));
}

// Null stands for the first that serves the entry, if any does.
bool Handles::refer_to(fid_fabric* fabric, fid_domain* domain, fi_info& entry) const {
  const OpenObject* found = nullptr;
  for (const OpenObject& object : open_) {
    const bool fits = (fabric == nullptr || object.fabric == fabric) &&
                      (domain == nullptr || object.domain == domain) && object.serves(entry);
    if (fits && (found == nullptr || (found->domain == nullptr && object.domain != nullptr)))
      found = &object;
  }
  if (found == nullptr) return fabric == nullptr && domain == nullptr;
  entry.fabric_attr->fabric = found->fabric;
  entry.domain_attr->domain = found->domain;
  return true;
}

}  // namespace lazyverbs
