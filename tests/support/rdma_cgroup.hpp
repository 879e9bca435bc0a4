#pragma once

#include <string>

namespace support {

// A control group that limits device contexts as a full adapter would. Skips the test if this
// user cannot make one. Its members must have exited before it is destroyed.
class RdmaCgroup {
 public:
  RdmaCgroup();
  RdmaCgroup(const RdmaCgroup&) = delete;
  RdmaCgroup& operator=(const RdmaCgroup&) = delete;
  ~RdmaCgroup();

  // Moves the calling process in.
  void join() const;

  void forbid_contexts(const std::string& device) const;
  void allow_contexts(const std::string& device) const;

  // The same for all that is made in a context. What exists already stays.
  void forbid_objects(const std::string& device) const;
  void allow_objects(const std::string& device) const;
  // A new one then needs the end of another.
  void allow_no_more_objects(const std::string& device) const;

 private:
  std::string path_;
};

}  // namespace support
