#include "fabric/onesided/support/atomic.hpp"

#include <utility>

namespace onesided {
namespace {

std::vector<fi_ioc> in_elements(const Buffer& buffer, size_t element_size) {
  std::vector<fi_ioc> all;
  for (const iovec& segment : buffer.segments()) {
    all.push_back({segment.iov_base, segment.iov_len / element_size});
  }
  return all;
}

// Cut at the same distances from the end, so that results are split unlike their operands.
std::vector<size_t> mirrored_cuts(const Access& access) {
  std::vector<size_t> cuts;
  for (const size_t cut : access.cuts) cuts.insert(cuts.begin(), access.size() - cut);
  return cuts;
}

}  // namespace

Update word_update(Family family, fi_op op, uint64_t operand, uint64_t compare) {
  return {family, op, FI_UINT64, bytes_of(operand), bytes_of(compare)};
}

Atomic::Atomic(Node& node, fi_addr_t target, Access access, Update update, Where where)
    : Operation(node, std::move(access),
                FI_ATOMIC | (update.family == Family::Base ? FI_WRITE : FI_READ)),
      update_(std::move(update)),
      before_(access_.recorded()),
      compares_(access_.size(), access_.cuts, access_.misalignment),
      results_(access_.size(), mirrored_cuts(access_), access_.misalignment) {
  CHECK(access_.call != Call::Inject || update_.family == Family::Base);
  place(compares_);
  place(results_);
  buffer_.write(update_.operands);
  compares_.write(update_.compares);
  if (before_.size() == access_.size()) {
    const Datatype& type = datatype(update_.type);
    access_.record(type.apply(update_.op, before_, update_.operands, update_.compares));
  }
  post([&] { return call(target); }, where);
  if (is_injected()) compares_.write(std::string(access_.size(), '\xdd'));
}

ssize_t Atomic::call_plain(fi_addr_t target) {
  fid_ep* ep = node_.ep();
  const auto& [family, op, type, operands, compares] = update_;
  const void* source = operands.empty() ? nullptr : buffer_.start();
  const auto [address, size, key] = access_.first();
  const size_t count = size / datatype(type).size;
  if (access_.call == Call::Inject) {
    return fi_inject_atomic(ep, source, count, target, address, key, type, op);
  }
  if (family == Family::Base) {
    return fi_atomic(ep, source, count, buffer_.descriptor(), target, address, key, type, op,
                     &context_);
  }
  if (family == Family::Fetch) {
    return fi_fetch_atomic(ep, source, count, buffer_.descriptor(), results_.start(),
                           results_.descriptor(), target, address, key, type, op, &context_);
  }
  return fi_compare_atomic(ep, source, count, buffer_.descriptor(), compares_.start(),
                           compares_.descriptor(), results_.start(), results_.descriptor(), target,
                           address, key, type, op, &context_);
}

ssize_t Atomic::call(fi_addr_t target) {
  if (access_.call == Call::Plain || access_.call == Call::Inject) return call_plain(target);
  fid_ep* ep = node_.ep();
  const fi_datatype type = update_.type;
  const fi_op op = update_.op;
  const size_t element_size = datatype(type).size;
  const std::vector<fi_ioc> sources = in_elements(buffer_, element_size);
  const std::vector<fi_ioc> compares = in_elements(compares_, element_size);
  std::vector<fi_ioc> results = in_elements(results_, element_size);
  const size_t count = sources.size();

  if (access_.call == Call::Vector) {
    const auto [address, size, key] = access_.first();
    if (update_.family == Family::Base) {
      return fi_atomicv(ep, sources.data(), buffer_.descriptors(), count, target, address, key,
                        type, op, &context_);
    }
    if (update_.family == Family::Fetch) {
      return fi_fetch_atomicv(ep, sources.data(), buffer_.descriptors(), count, results.data(),
                              results_.descriptors(), count, target, address, key, type, op,
                              &context_);
    }
    return fi_compare_atomicv(ep, sources.data(), buffer_.descriptors(), count, compares.data(),
                              compares_.descriptors(), count, results.data(),
                              results_.descriptors(), count, target, address, key, type, op,
                              &context_);
  }

  std::vector<fi_rma_ioc> remote;
  remote.reserve(access_.pieces.size());
  for (const Piece& piece : access_.pieces) {
    remote.push_back({piece.remote.addr, piece.remote.len / element_size, piece.remote.key});
  }
  const fi_msg_atomic message{sources.data(), buffer_.descriptors(),
                              count,          target,
                              remote.data(),  remote.size(),
                              type,           op,
                              &context_,      0};
  const uint64_t flags = access_.flags;
  if (update_.family == Family::Base) return fi_atomicmsg(ep, &message, flags);
  if (update_.family == Family::Fetch) {
    return fi_fetch_atomicmsg(ep, &message, results.data(), results_.descriptors(), count, flags);
  }
  return fi_compare_atomicmsg(ep, &message, compares.data(), compares_.descriptors(), count,
                              results.data(), results_.descriptors(), count, flags);
}

void Atomic::expect_done(Where where) const {
  if (access_.call == Call::Inject) return;
  const Note note(where);
  const std::string fetched = fetch();
  if (update_.family == Family::Base) {
    expect_nothing_fetched();
    return;
  }
  const Note values("in the values fetched");
  datatype(update_.type).expect_equal(fetched, before_);
}

std::string Atomic::fetch(Where where) const {
  const Note note(where);
  CHECK_EQ(-await(), 0);
  std::string fetched = results_.contents();
  // For the guards between the segments.
  results_.expect(fetched);
  return fetched;
}

}  // namespace onesided
