#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_lazyverbs.h>

#include <array>
#include <string>

#include "verbs/handles.hpp"

namespace lazyverbs::doctor {

// Two RDM endpoints in one domain of the plugin, used as an application would. Failures throw.
class EndpointPair {
 public:
  explicit EndpointPair(const std::string& domain_name);

  // Sends a message from one to the other, and compares every byte.
  void transfer(size_t from, size_t size);
  // By the provider's own count.
  size_t bytes_sent_over(fi_lazyverbs_link link) const;

 private:
  struct Close {
    template <class T>
    void operator()(T* object) const {
      fi_close(&object->fid);
    }
  };
  template <class T>
  using Fid = std::unique_ptr<T, Close>;

  void open_endpoint(size_t index);
  void poll();

  Owned<fi_info, fi_freeinfo> info_;
  // Before the endpoints, which may use them until they are closed.
  std::string sent_;
  std::string received_;
  Fid<fid_fabric> fabric_;
  Fid<fid_domain> domain_;
  Fid<fid_av> peers_;
  Fid<fid_cq> completions_;
  std::array<Fid<fid_ep>, 2> endpoints_;
  std::array<fi_addr_t, 2> addresses_{};
  size_t unfinished_ = 0;
};

}  // namespace lazyverbs::doctor
