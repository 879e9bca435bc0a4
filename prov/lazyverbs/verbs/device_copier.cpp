#include "verbs/device_copier.hpp"

#include <thread>

#include "util/cancellation.hpp"
#include "util/log.hpp"
#include "verbs/replicas.hpp"

namespace lazyverbs {

namespace {

int check_override(const char* name, ssize_t result, size_t size) {
  if (result == static_cast<ssize_t>(size)) return 0;
  LV_WARN(EP_DATA, "the application's %s gave %zd for %zu bytes; have it copy them all", name,
          result, size);
  // That one would tell a caller to try for ever.
  return result < 0 && result > INT16_MIN && result != -FI_EAGAIN ? static_cast<int>(result)
                                                                  : -FI_EIO;
}

template <class Use>
int with_device_memory(const std::byte* address, Use use) noexcept {
  const DeferCancellation defer;
  if (const auto memory = DeviceMemory::at(address))
    return without_exceptions([&] { return use(*memory); });
  LV_WARN(EP_DATA,
          "a buffer's device region has been closed; keep it open until its operations end");
  return -FI_EINVAL;
}

}  // namespace

void DeviceCopier::set_overrides(const fi_hmem_override_ops& overrides) {
  const std::lock_guard guard(mutex_);
  overrides_ = overrides;
}

std::optional<fi_hmem_override_ops> DeviceCopier::overrides() {
  const std::lock_guard guard(mutex_);
  return overrides_;
}

int DeviceCopier::require_overrides(const char* purpose) {
  if (overrides()) return 0;
  LV_WARN(EP_DATA,
          "%s needs the processor, which cannot reach device memory; use host memory, or first "
          "give the domain fi_hmem_override_ops with fi_set_ops",
          purpose);
  return -FI_EOPNOTSUPP;
}

int DeviceCopier::read(const DeviceMemory& memory, Bytes from, std::byte* to, By by) {
  if (by == By::Adapter && memory.registration) {
    return through_any_rail(memory, from.data(),
                            [&](LoopbackQp& qp, LoopbackQp::Registered source) {
                              return qp.read(source, {to, from.size()});
                            });
  }
  const std::optional<fi_hmem_override_ops> calls = overrides();
  if (!calls) return -FI_EOPNOTSUPP;
  const iovec part{memory.as_given(from.data()), from.size()};
  const DeviceMemory::Source& source = memory.source();
  return check_override(
      "copy_from_hmem_iov",
      calls->copy_from_hmem_iov(to, from.size(), source.iface, source.device, &part, 1, 0),
      from.size());
}

int DeviceCopier::write(const DeviceMemory& memory, const std::byte* from, Bytes to, By by) {
  if (by == By::Adapter && memory.registration) {
    return through_any_rail(memory, to.data(), [&](LoopbackQp& qp, LoopbackQp::Registered target) {
      return qp.write({from, to.size()}, target);
    });
  }
  const std::optional<fi_hmem_override_ops> calls = overrides();
  if (!calls) return -FI_EOPNOTSUPP;
  const iovec part{memory.as_given(to.data()), to.size()};
  const DeviceMemory::Source& source = memory.source();
  return check_override(
      "copy_to_hmem_iov",
      calls->copy_to_hmem_iov(source.iface, source.device, &part, 1, 0, from, to.size()),
      to.size());
}

void DeviceCopier::flush_rails(const DeviceMemory& memory, const std::byte* address) {
  if (rails_ == nullptr) return;
  const std::lock_guard guard(mutex_);
  for (size_t rail = 0; rail < rails_->size(); ++rail) {
    // The caller's own read has been through that one.
    if (rail == rail_ || rails_->protection(rail).references() == 0) continue;
    // One that has failed has had the time to deliver its last write.
    if (!loopbacks_[rail] && !rails_->is_up(rail)) continue;
    through(rail, memory, address, [](LoopbackQp& qp, LoopbackQp::Registered source) {
      std::byte unused{};
      return qp.read(source, {&unused, 1});
    });
  }
}

template <class Copy>
int DeviceCopier::through(size_t rail, const DeviceMemory& memory, const std::byte* address,
                          Copy copy) {
  std::unique_ptr<LoopbackQp>& loopback = loopbacks_[rail];
  const std::optional<uint32_t> key = local_key_on(*memory.registration, rail);
  if (!key) return -FI_EIO;
  if (!loopback) {
    auto pd = (rail == 0 ? protection_ : rails_->protection(rail)).acquire();
    if (!pd) return pd.error();
    auto fresh = LoopbackQp::create(*pd);
    if (!fresh) return fresh.error();
    loopback = fresh.take();
  }
  const int error = copy(*loopback, {memory.registration->iova_of(address), *key});
  if (error != 0) loopback.reset();
  return error;
}

// An adapter may not loop back while its port is down, so a copy fails over as a session does.
template <class Copy>
int DeviceCopier::through_any_rail(const DeviceMemory& memory, const std::byte* address,
                                   Copy copy) {
  using namespace std::chrono_literals;
  const std::lock_guard guard(mutex_);
  const Clock::time_point start = Clock::now();
  if (start < failing_until_) return failure_;
  if (rail_ != 0 && start >= next_look_) {
    next_look_ = start + 1s;
    if (rails_->is_up(0)) rail_ = 0;
  }

  int error = through(rail_, memory, address, copy);
  if (error != 0 && rails_ != nullptr) {
    const Clock::time_point deadline = Clock::now() + settings().connect_timeout;
    for (size_t tries = 0; error != 0 && tries < rails_->size() && move_to_next_rail(deadline);
         ++tries)
      error = through(rail_, memory, address, copy);
    next_look_ = Clock::now() + 10s;
  }
  if (error != 0) {
    LV_WARN(EP_DATA,
            "%s could not copy device memory: %s; check that its port is up, and that it can reach "
            "that device over PCIe",
            protection_.port().domain_name.c_str(), describe(error));
    failure_ = error;
    if (Clock::now() - start > 1s) failing_until_ = Clock::now() + 1s;
  }
  return error;
}

// It waits while all are down.
bool DeviceCopier::move_to_next_rail(Clock::time_point deadline) {
  for (; Clock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    for (size_t left = rails_->size(); left != 0; --left) {
      rail_ = (rail_ + 1) % rails_->size();
      if (rails_->is_up(rail_)) return true;
    }
  }
  return false;
}

int read_parts(const IoVec& buffer, size_t offset, MutableBytes out, DeviceCopier::By by) noexcept {
  for (size_t done = 0; done < out.size();) {
    const Bytes run = buffer.run_at(offset + done, out.size() - done);
    std::byte* const to = out.data() + done;
    const auto read = [&](const DeviceMemory& memory) {
      return memory.copier().read(memory, run, to, by);
    };
    if (!is_device_address(run.data())) {
      copy_bytes(to, run.data(), run.size());
    } else if (const int error = with_device_memory(run.data(), read)) {
      return error;
    }
    done += run.size();
  }
  return 0;
}

int write_parts(const IoVec& buffer, size_t offset, Bytes in, DeviceCopier::By by) noexcept {
  for (size_t done = 0; done < in.size() && offset + done < buffer.size();) {
    const MutableBytes run = buffer.run_at(offset + done, in.size() - done);
    const std::byte* const from = in.data() + done;
    const auto write = [&](const DeviceMemory& memory) {
      return memory.copier().write(memory, from, run, by);
    };
    if (!is_device_address(run.data())) {
      copy_in_pieces(run.data(), from, run.size());
    } else if (const int error = with_device_memory(run.data(), write)) {
      return error;
    }
    done += run.size();
  }
  return 0;
}

void flush_rails(const std::byte* address) noexcept {
  with_device_memory(address, [&](const DeviceMemory& memory) {
    return memory.copier().flush_rails(memory, address), 0;
  });
}

}  // namespace lazyverbs
