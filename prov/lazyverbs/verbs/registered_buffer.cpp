#include "verbs/registered_buffer.hpp"
#include "util/log.hpp"

namespace lazyverbs {

Result<RegisteredBuffer> RegisteredBuffer::create(const PdRef& pd, size_t size, Use use) {
  const char* device = pd.context().name();
  auto memory = Mapping::create(size);
  if (!memory) {
    LV_WARN(DOMAIN, "cannot map buffers for %s: %s; %s", device, describe(memory.error()),
            remedy_for_resource(memory.error()).c_str());
    return Failure{-FI_ENOMEM};
  }
  RegisteredBuffer buffer;
  buffer.memory_ = memory.take();
  unsigned access =
      use == Use::Local ? unsigned{IBV_ACCESS_LOCAL_WRITE} : read_target_access(pd.port());
  if (use == Use::Scratch) access |= IBV_ACCESS_REMOTE_READ;
  auto registration = register_memory(pd, buffer.data(), size, relaxed_ordering() | access);
  if (!registration) {
    return Failure{report_refusal(device, "to pin buffers", -registration.error(), size)};
  }
  buffer.registration_ = registration.take();
  return buffer;
}

}  // namespace lazyverbs
