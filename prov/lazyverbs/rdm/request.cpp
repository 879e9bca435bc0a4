#include <tuple>
#include "rdm/sender.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs {

Request::Request(Sender& sender, Peer& peer) : sender_(sender), peer_(peer) {
  ++peer.request_count;
}

Request::~Request() {
  ListNode<OfPeer>::detach();
  ListNode<InPending>::detach();
  sender_.requests.remove(*this);
  --peer_.request_count;
}

uint32_t Request::id() { return sender_.requests.id_of(*this); }

void Request::take(Step step) {
  if (step == Step::StandsAside) peer_.pending(Pending::Rma).push_back(*this);
  if (step == Step::Withheld) peer_.withheld->queued.push_back(*this);
  if (step == Step::Listed) peer_.withheld->listed.push_back(*this);
  if (step == Step::Finished) delete this;
}

TxRequest::TxRequest(Sender& sender, Peer& peer, const IoVec& buffer, bool copies, Completion comp)
    : Request(sender, peer), buffer_(buffer), comp_(comp) {
  if (copies) std::ignore = copy_buffer();
}

int TxRequest::copy_buffer() {
  copy_.resize(buffer_.size());
  peer().copied_bytes += static_cast<uint32_t>(copy_.size());
  const int error = read_parts(buffer_, 0, copy_);
  buffer_ = IoVec(copy_);
  is_copy_ = true;
  return error;
}

void TxRequest::fail(int error, int device_status) noexcept {
  if (comp_.flags != 0) sender().reporter.fail(peer(), comp_, error, device_status);
}

}  // namespace lazyverbs
