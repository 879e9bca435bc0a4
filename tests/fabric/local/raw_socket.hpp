// The link's socket and its files, without the provider.
#pragma once

#include <fcntl.h>

#include <optional>
#include <utility>
#include <vector>

#include "fabric/local/wire.hpp"
#include "support/address.hpp"

namespace local {

class File {
 public:
  // Fails unless the call that gave the descriptor has succeeded.
  explicit File(int descriptor);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  static File shared(size_t size, int seals = F_SEAL_SHRINK);
  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_;
};

using Files = std::vector<File>;

// Sound as a liveness word and a doorbell.
Files liveness_and_doorbell();

struct ReceivedMsg {
  ConnMsg msg;
  Files files;
};

class RawSocket {
 public:
  RawSocket();

  // Takes a name that nobody else has, which then refuses callers until listen().
  support::Address bind();
  void listen() const;
  [[nodiscard]] RawSocket accept() const;
  void connect(const support::Address& name) const;

  // False if the other side has hung up.
  [[nodiscard]] bool try_send(const std::string& bytes, const Files& files = {}) const;
  void send(const std::string& bytes, const Files& files = {}) const;
  // Waits. Nothing if the other side has hung up.
  [[nodiscard]] std::optional<ReceivedMsg> receive() const;
  // Waits for the other side to hang up, and fails if it welcomes or confirms first.
  void expect_end() const;

 private:
  explicit RawSocket(File file) : file_(std::move(file)) {}

  File file_;
};

// As /proc/net/unix spells it, without the leading @.
std::string socket_name(const support::Address& name);

}  // namespace local
