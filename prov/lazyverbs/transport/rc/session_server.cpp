#include "transport/rc/session_server.hpp"

#include "mr/memory_map.hpp"
#include "transport/ep.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs::rc {

bool SessionServer::queue(const SessionMsg& answer) {
  // Far more than a key for each transfer and rail, and a fence for each path.
  constexpr size_t kMostAnswers = 1024;
  if (answers_.size() == kMostAnswers) return false;
  answers_.push_back(answer);
  return true;
}

bool SessionServer::on_key_request(SessionMsg request) {
  if (request.rail == 0 || request.rail >= rails_.size()) return false;
  SessionMsg answer = request;
  answer.type = SessionMsg::Type::Key;
  answer.is_done = 0;
  const std::shared_ptr<Replicas> replicas = rails_.replicas().find(request.key);
  const AddressRange whole =
      replicas ? AddressRange{replicas->iova(), replicas->iova() + replicas->size()}
               : AddressRange();
  if (whole.contains(request.address, request.size) && replicas) {
    const std::optional<Replicas::Keys> keys = replicas->on(request.rail);
    answer.address = whole.begin;
    answer.size = whole.size();
    answer.is_done = keys.has_value();
    answer.value = keys ? keys->remote : 0;
  }
  return queue(answer);
}

// `copy` gives a libfabric result.
template <class Copy>
bool SessionServer::with_memory(const SessionMsg& request, size_t size, Copy copy) {
  const bool is_write = request.type == SessionMsg::Type::Write;
  const std::shared_ptr<Replicas> replicas = rails_.replicas().find(request.key);
  MutableBytes bytes;
  const auto copy_if_on_host = [&](MutableBytes all) {
    bytes = all.first(size);
    // An adapter would go on using pages that have been unmapped, but the processor would get a
    // signal.
    return is_device_address(bytes.data()) ||
           without_exceptions([&] {
             return is_accessible(AddressRange::of(bytes), is_write) ? copy(IoVec(bytes))
                                                                     : -FI_EFAULT;
           }) == 0;
  };
  // The copier takes the lock of replicas under its own, and checks that the region is open.
  return replicas &&
         replicas->with_bytes(request.address, request.size, is_write, copy_if_on_host) &&
         (!is_device_address(bytes.data()) || copy(IoVec(bytes)) == 0);
}

bool SessionServer::on_write(const SessionMsg& request, Bytes bytes) {
  if (bytes.empty() || bytes.size() > request.size) return false;
  has_refused_write_ = has_refused_write_ ||
                       !with_memory(request, bytes.size(),
                                    [&](const IoVec& to) { return write_parts(to, 0, bytes); });
  return bytes.size() != request.size ||
         queue({.type = SessionMsg::Type::Served,
                .is_done = !std::exchange(has_refused_write_, false)});
}

// False if there is no room. Otherwise the Read has become its Served.
bool SessionServer::send_data(SessionMsg& read) {
  std::array<std::byte, kMaxPacketPayload> contents;
  while (read.size != 0) {
    const size_t size = std::min<size_t>(read.size, contents.size());
    if (!with_memory(read, size, [&](const IoVec& from) {
          return read_parts(from, 0, {contents.data(), size});
        }))
      break;
    if (!owner_.send_msg({.type = SessionMsg::Type::Data}, {contents.data(), size})) return false;
    read.address += size;
    read.size -= size;
  }
  read = {.type = SessionMsg::Type::Served, .is_done = read.size == 0};
  return true;
}

void SessionServer::send_answers() {
  for (; !answers_.empty(); answers_.pop_front()) {
    SessionMsg& next = answers_.front();
    if ((next.type == SessionMsg::Type::Read && !send_data(next)) || !owner_.send_msg(next, {}))
      return;
  }
}

}  // namespace lazyverbs::rc
