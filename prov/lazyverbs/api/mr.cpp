#include "api/mr.hpp"
#include "api/endpoint.hpp"
#include "mr/memory_map.hpp"

namespace lazyverbs {
namespace {

constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kAnyAccess = kRemoteAccess | FI_SEND | FI_RECV | FI_READ | FI_WRITE;
// Hints that cost nothing to honour. The top bits are private to utility providers.
constexpr uint64_t kHarmlessFlags = uint64_t{0xf} << 60;

unsigned device_access(uint64_t access, const PdRef& pd, bool with_atomics) {
  unsigned granted = 0;
  if ((access & FI_RECV) != 0) granted |= IBV_ACCESS_LOCAL_WRITE;
  if ((access & FI_READ) != 0) granted |= read_target_access(pd.port());
  if ((access & FI_REMOTE_READ) != 0) granted |= IBV_ACCESS_REMOTE_READ;
  if ((access & FI_REMOTE_WRITE) != 0) granted |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  // The device's atomics all read and write.
  if (with_atomics && (access & kRemoteAccess) == kRemoteAccess &&
      pd.context().limits().atomic_cap != IBV_ATOMIC_NONE) {
    granted |= IBV_ACCESS_REMOTE_ATOMIC;
  }
  return granted;
}

int check(const Domain& domain, const fi_mr_attr& attributes, uint64_t flags) {
  const auto refuse = [](int error, const char* complaint) {
    LV_WARN(MR, "%s", complaint);
    return error;
  };
  if ((flags & ~kHarmlessFlags) != 0) return refuse(-FI_EBADFLAGS, "regions take no flags; pass 0");
  if (attributes.iov_count > 1) return refuse(-FI_EINVAL, "mr_iov_limit is 1; register each part");
  if (attributes.offset != 0) return refuse(-FI_EINVAL, "a region's offset is reserved; pass 0");
  if ((attributes.access & ~(kAnyAccess | FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)) != 0) {
    return refuse(-FI_EINVAL, "unknown access for a region; see fi_mr(3)");
  }
  const Fabric& fabric = domain.fabric();
  if (const Bytes key = auth_key_in(fabric, &attributes);
      !key.empty() && !std::ranges::equal(key, domain.auth_key())) {
    return refuse(-FI_EINVAL,
                  "a region serves its whole domain; leave out auth_key, or open a domain with it");
  }
  if (fabric.has_api(1, 10) && attributes.iface != FI_HMEM_SYSTEM) {
    return refuse(-FI_ENOSYS, "device memory is not supported; register host memory");
  }
  return 0;
}

}  // namespace

int Mr::open(Domain& domain, const fi_mr_attr& attributes, uint64_t flags, fid_mr** result) {
  if (const int error = check(domain, attributes, flags)) return error;
  std::unique_ptr<Mr> region(new Mr(domain, attributes.context));
  const iovec range = attributes.iov_count != 0 ? attributes.mr_iov[0] : iovec{};
  if (const int error = region->enrol(range, attributes.access)) return error;
  if (Eq* events = domain.registration_events()) {
    events->push({.type = FI_MR_COMPLETE, .source = &region->fid, .context = attributes.context});
  }
  *result = region.release();
  return 0;
}

int Mr::enrol(const iovec& range, uint64_t access) {
  const bool direct = domain_->is_direct();
  key = direct ? 0 : region_key::make(0, 0);
  base_ = reinterpret_cast<uintptr_t>(range.iov_base);
  const bool is_for_device = direct || (access & kRemoteAccess) != 0;
  const bool is_for_cache = !direct && !domain_->port().node_local;
  if (range.iov_len == 0 || !(is_for_device || is_for_cache)) return 0;
  const BiasedLock::Guard guard(domain_->lock());
  if (is_for_cache) {
    const Bytes bytes(static_cast<const std::byte*>(range.iov_base), range.iov_len);
    mem_desc = const_cast<void*>(
        domain_->mr_cache().add_region(AddressRange::of(bytes), domain_->has_allocated_regions()));
    is_described_ = true;
  }
  if (!is_for_device) return 0;
  if (domain_->port().node_local) {
    // A device would refuse this as it pins. Here a peer's access would end the process.
    if (!is_accessible({base_, base_ + range.iov_len}, (access & FI_REMOTE_WRITE) != 0))
      return report_refusal(domain_->port().device_name.c_str(), "a region", EFAULT);
    key = domain_->mr_map().unused_key(access);
    expose(range);
    return 0;
  }
  auto pd = domain_->protection().acquire();
  if (!pd) return pd.error();
  auto registration =
      register_memory(*pd, range.iov_base, range.iov_len, device_access(access, *pd, direct));
  if (!registration)
    return report_refusal(pd->context().name(), "a region", -registration.error(), range.iov_len);
  const ibv_mr& region = *registration->get();
  if (!is_described_) mem_desc = reinterpret_cast<void*>(uintptr_t{region.lkey});
  key = direct ? region.rkey : region_key::make(region.rkey, access);
  if (!direct) expose(range);
  registration_ = registration.take();
  return 0;
}

void Mr::expose(const iovec& range) {
  domain_->mr_map().insert(key, range.iov_base, range.iov_len);
  is_exposed_ = true;
}

Mr::~Mr() {
  if (Eq* events = domain_->registration_events()) events->forget(&fid);
  if (!registration_ && !is_exposed_ && !is_described_) return;
  const BiasedLock::Guard guard(domain_->lock());
  if (is_described_) domain_->mr_cache().remove_region(mem_desc);
  if (is_exposed_) domain_->mr_map().erase(key);
  registration_ = {};
}

// A region serves all of its domain's endpoints from the start, so both of these change nothing.
int Mr::bind(::fid* other, uint64_t /*flags*/) {
  return other != nullptr && other->fclass == FI_CLASS_EP ? 0 : report_unsupported();
}

int Mr::control(int command, void* argument) {
  if (command == FI_ENABLE) return 0;
  if (command != FI_GET_RAW_MR) return -FI_ENOSYS;
  const auto& raw = *static_cast<struct fi_mr_raw_attr*>(argument);
  if (raw.flags != 0) return refuse_flags(raw.flags);
  if (raw.base_addr != nullptr) *raw.base_addr = base_;
  return copy_out(&key, domain_->key_size(), raw.raw_key, raw.key_size);
}

}  // namespace lazyverbs
