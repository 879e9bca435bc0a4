#pragma once

namespace lazyverbs {

// A base for objects that others point at, and that therefore neither copy nor move.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

}  // namespace lazyverbs
