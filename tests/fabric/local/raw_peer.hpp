#pragma once

#include "fabric/local/raw_socket.hpp"
#include "support/node.hpp"

namespace local {

// A peer that connects to a node properly, and then writes whatever a test tells it to.
class RawPeer {
 public:
  // If it `is_readable`, the node finds that it can copy from the peer's memory.
  explicit RawPeer(support::Node& node, bool is_readable = false);
  RawPeer(const RawPeer&) = delete;
  RawPeer& operator=(const RawPeer&) = delete;
  ~RawPeer();

  // In the node's AV.
  [[nodiscard]] fi_addr_t index() const { return index_; }
  [[nodiscard]] const RawSocket& socket() const { return socket_; }
  // The node's liveness word and doorbell, and the segment.
  [[nodiscard]] const Files& files() const { return reply_.files; }
  [[nodiscard]] FifoCtl& nodes_ctl() const { return reinterpret_cast<FifoCtl*>(segment_)[0]; }
  [[nodiscard]] FifoCtl& own_ctl() const { return reinterpret_cast<FifoCtl*>(segment_)[1]; }

  // All records together must fit the ring once. The record may claim another size.
  void put(Record kind, const std::string& body, std::optional<size_t> claimed_size = {});
  // Waits for the node's next record, and gives its body.
  std::string take(Record kind);
  void hang_up() { socket_ = RawSocket(); }
  void expect_cut_off() const;

 private:
  [[nodiscard]] std::atomic<uint64_t>& word_at(size_t ring, size_t position) const;

  RawSocket name_holder_;
  RawSocket socket_;
  fi_addr_t index_;
  ReceivedMsg reply_;
  char* segment_ = nullptr;
  char* doorbell_ = nullptr;
  size_t written_ = 0;
  size_t taken_ = 0;
};

size_t segment_size(size_t ring_size = ConnMsg().ring_size);

}  // namespace local
