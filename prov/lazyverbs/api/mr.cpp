#include "api/mr.hpp"
#include "api/api_2.hpp"
#include "api/device_region.hpp"
#include "api/endpoint.hpp"
#include "api/msg/direct_mr.hpp"
#include "api/rdm/rdm_mr.hpp"

namespace lazyverbs {
namespace {

constexpr uint64_t kAnyAccess =
    FI_REMOTE_READ | FI_REMOTE_WRITE | FI_SEND | FI_RECV | FI_READ | FI_WRITE;
// Hints that cost nothing to honour. The top bits are private to utility providers.
constexpr uint64_t kHarmlessFlags = FI_RMA_EVENT | FI_HMEM_DEVICE_ONLY | uint64_t{0xf} << 60;

int check(const Domain& domain, const fi_mr_attr& attributes, uint64_t flags) {
  const auto refuse = [](int error, const char* complaint) {
    LV_WARN(MR, "%s", complaint);
    return error;
  };
  if ((flags & ~(kHarmlessFlags | kDmabufFlag | FI_HMEM_HOST_ALLOC)) != 0)
    return refuse(
        -FI_EBADFLAGS,
        "regions take no flag but FI_RMA_EVENT and those of device memory; leave out the others");
  if (attributes.iov_count > (domain.is_direct() ? 1 : Region::kMaxParts))
    return refuse(-FI_EINVAL,
                  "mr_iov_limit is 4 for FI_EP_RDM, and else 1; register fewer parts at once");
  if (attributes.iov_count != 0 && attributes.mr_iov == nullptr)
    return refuse(-FI_EINVAL, "a region's parts are missing; set mr_iov");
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

  return 0;
}

}  // namespace

int Mr::open(Domain& domain, const fi_mr_attr& attributes, uint64_t flags, fid_mr** result) {
  if (const int error = check(domain, attributes, flags)) return error;
  std::unique_ptr<Mr> region;
  if (domain.is_direct()) {
    region = std::make_unique<DirectMr>(domain, attributes.context);
  } else {
    region = std::make_unique<RdmMr>(domain, attributes.context);
  }
  std::span parts(attributes.mr_iov, attributes.iov_count);
  iovec device_part{};
  if (is_of_device_memory(domain, attributes, flags)) {
    auto memory = describe_device_memory(domain, attributes, flags);
    if (!memory) return memory.error();
    if (*memory) {
      device_part = {(*memory)->base(), (*memory)->source().size};
      region->start_ = (*memory)->source().address;
    }
    region->device_memory_ = memory.take();
    parts = {&device_part, 1};
  } else if (!parts.empty()) {
    region->start_ = reinterpret_cast<uintptr_t>(parts.front().iov_base);
  }
  if (const int error = region->enrol(parts, attributes.access, attributes.requested_key))
    return error;
  if (Eq* events = domain.registration_events()) {
    events->push({.type = FI_MR_COMPLETE, .source = &region->fid, .context = attributes.context});
  }
  *result = region.release();
  return 0;
}

Mr::~Mr() {
  if (Eq* events = domain_->registration_events()) events->forget(&fid);
}

// A region serves all of its domain's endpoints from the start, so binding it to one changes
// nothing. Nor does enabling it.
int Mr::bind(::fid* other, uint64_t flags) {
  if (Cntr* counter = as<Cntr>(other)) return bind_counter(*counter, flags);
  return as<Endpoint>(other) != nullptr ? 0 : report_unsupported();
}

int Mr::control(int command, void* argument) {
  if (command == FI_ENABLE) return 0;
  if (command == FI_REFRESH) {
    const auto& change = *static_cast<const fi_mr_modify*>(argument);
    if (change.flags != 0) return refuse_flags(change.flags);
    return refresh({change.attr.mr_iov, change.attr.mr_iov != nullptr ? change.attr.iov_count : 0});
  }
  if (command != FI_GET_RAW_MR) return -FI_ENOSYS;
  const auto& raw = *static_cast<struct fi_mr_raw_attr*>(argument);
  if (raw.flags != 0) return refuse_flags(raw.flags);
  if (raw.base_addr != nullptr) *raw.base_addr = start_;
  return copy_out(&key, domain_->key_size(), raw.raw_key, raw.key_size);
}

}  // namespace lazyverbs
