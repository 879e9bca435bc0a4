#include "tools/doctor/endpoint_pair.hpp"

#include <rdma/fi_cm.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <stdexcept>

#include "util/address.hpp"
#include "util/log.hpp"

namespace lazyverbs::doctor {
namespace {

void require(ssize_t result, const std::string& what) {
  if (result < 0) throw std::runtime_error(what + ": " + describe(static_cast<int>(result)));
}

// `call` takes the address of the pointer to fill in.
template <class Owner, class Call>
void open_into(Owner& owner, const char* what, Call call) {
  typename Owner::pointer object = nullptr;
  require(call(&object), what);
  owner.reset(object);
}

}  // namespace

EndpointPair::EndpointPair(const std::string& domain_name) {
  const Owned<fi_info, fi_freeinfo> hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup("lazyverbs");
  hints->domain_attr->name = strdup(domain_name.c_str());
  open_into(info_, "fi_getinfo", [&](fi_info** info) {
    return fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), info);
  });
  open_into(fabric_, "fi_fabric",
            [&](fid_fabric** fabric) { return fi_fabric(info_->fabric_attr, fabric, nullptr); });
  open_into(domain_, "fi_domain", [&](fid_domain** domain) {
    return fi_domain(fabric_.get(), info_.get(), domain, nullptr);
  });
  open_into(peers_, "fi_av_open", [&](fid_av** peers) {
    fi_av_attr attributes{};
    return fi_av_open(domain_.get(), &attributes, peers, nullptr);
  });
  open_into(completions_, "fi_cq_open", [&](fid_cq** queue) {
    fi_cq_attr attributes{};
    attributes.format = FI_CQ_FORMAT_CONTEXT;
    return fi_cq_open(domain_.get(), &attributes, queue, nullptr);
  });
  open_endpoint(0);
  open_endpoint(1);
}

void EndpointPair::open_endpoint(size_t index) {
  open_into(endpoints_[index], "fi_endpoint", [&](fid_ep** opened) {
    return fi_endpoint(domain_.get(), info_.get(), opened, nullptr);
  });
  fid_ep* endpoint = endpoints_[index].get();
  require(fi_ep_bind(endpoint, &peers_->fid, 0), "fi_ep_bind");
  require(fi_ep_bind(endpoint, &completions_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  require(fi_enable(endpoint), "fi_enable");
  SocketAddress name{};
  size_t size = sizeof name;
  require(fi_getname(&endpoint->fid, &name, &size), "fi_getname");
  const int inserted = fi_av_insert(peers_.get(), &name, 1, &addresses_[index], 0, nullptr);
  require(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "fi_av_insert");
}

void EndpointPair::poll() {
  fi_cq_entry entry{};
  const ssize_t count = fi_cq_read(completions_.get(), &entry, 1);
  if (count == -FI_EAGAIN) {
    // The provider's own thread makes the connection, perhaps on the same processor.
    sched_yield();
    return;
  }
  fi_cq_err_entry failure{};
  if (count == -FI_EAVAIL && fi_cq_readerr(completions_.get(), &failure, 0) == 1) {
    require(-failure.err, "a transfer failed");
  }
  require(count, "fi_cq_read");
  --unfinished_;
}

void EndpointPair::transfer(size_t from, size_t size) {
  const size_t to = 1 - from;
  std::minstd_rand random(static_cast<unsigned>(size + from));
  sent_.resize(size);
  std::ranges::generate(sent_, [&] { return static_cast<char>(random() | 1); });
  received_.assign(size, 0);

  unfinished_ = 2;
  require(fi_recv(endpoints_[to].get(), received_.data(), size, nullptr, FI_ADDR_UNSPEC, nullptr),
          "fi_recv");
  const auto send = [&] {
    return fi_send(endpoints_[from].get(), sent_.data(), size, nullptr, addresses_[to], nullptr);
  };
  ssize_t result = send();
  for (; result == -FI_EAGAIN; result = send()) poll();
  require(result, "fi_send");
  while (unfinished_ != 0) poll();
  if (received_ != sent_) {
    throw std::runtime_error("a message of " + std::to_string(size) + " bytes arrived changed");
  }
}

size_t EndpointPair::bytes_sent_over(fi_lazyverbs_link link) const {
  void* table = nullptr;
  require(fi_open_ops(&domain_->fid, FI_LAZYVERBS_DOMAIN_OPS, 0, &table, nullptr), "fi_open_ops");
  const auto* extension = static_cast<fi_lazyverbs_ops_domain*>(table);
  fi_lazyverbs_stats stats{};
  require(extension->get_stats(domain_.get(), &stats, sizeof stats), "get_stats");
  size_t bytes = 0;
  for (const fi_lazyverbs_traffic& traffic : stats.traffic[link]) bytes += traffic.bytes;
  return bytes;
}

}  // namespace lazyverbs::doctor
