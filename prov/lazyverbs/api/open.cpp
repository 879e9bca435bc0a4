// The calls by which fabrics and domains open other objects.
#include "api/open.hpp"

#include "api/cntr.hpp"
#include "api/cq.hpp"
#include "api/info/placement.hpp"
#include "api/info/traffic_class.hpp"
#include "api/mr.hpp"
#include "api/msg/datagram_endpoint.hpp"
#include "api/msg/msg_endpoint.hpp"
#include "api/msg/passive_endpoint.hpp"
#include "api/poll_set.hpp"
#include "api/rdm/rdm_endpoint.hpp"
#include "api/rdm/rdm_shared_receive_context.hpp"
#include "api/rdm/scalable_endpoint.hpp"
#include "api/shared_transmit_context.hpp"

namespace lazyverbs {
namespace {

int refuse_null(const char* what) {
  LV_WARN(CORE, "%s is missing; pass what fi_getinfo gave, or zeroed attributes", what);
  return -FI_EINVAL;
}

// Opener<&open>::call is `open` as a C function, which takes the parent's fid, and a pointer in
// place of the attributes.
template <auto Open>
struct Opener;

template <class Parent, class Attributes, class Child,
          int (*Open)(Parent&, Attributes&, Child**, void*)>
struct Opener<Open> {
  static int call(typename Parent::Face* parent, std::remove_const_t<Attributes>* attributes,
                  Child** result, void* context) noexcept {
    if (attributes == nullptr || result == nullptr) return refuse_null("an argument");
    return controlled(
        [&] { return Open(static_cast<Parent&>(*parent), *attributes, result, context); });
  }
};

// Programs often fill these in after fi_getinfo, and silence would leave them unprotected.
int check_class_and_key(uint32_t tclass, Bytes key, bool is_direct) {
  if (tclass != FI_TC_UNSPEC && !dscp_of(tclass)) {
    LV_WARN(CORE, "there is no tclass %#x; give an FI_TC_ label, or a DSCP up to 63", tclass);
  } else if (key.size() > (is_direct ? 0 : kMaxAuthKey)) {
    LV_WARN(CORE, "cannot take that auth_key; give one only for FI_EP_RDM, of at most %zu bytes",
            kMaxAuthKey);
  } else {
    return 0;
  }
  return -FI_EINVAL;
}

int open_av(Domain& domain, fi_av_attr& attributes, fid_av** result, void* context) {
  if (const int error = Av::check(attributes)) return error;
  if (domain.has_datagram_addresses()) {
    *result = new DatagramAv(domain, attributes, context);
  } else {
    *result = new SocketAv(domain, attributes, context);
  }
  return 0;
}

fi_ep_type type_in(const fi_info& info) {
  return info.ep_attr != nullptr ? info.ep_attr->type : FI_EP_UNSPEC;
}

int check_class_and_key(const Domain& domain, const fi_info& info) {
  return check_class_and_key(info.tx_attr != nullptr ? info.tx_attr->tclass : 0,
                             auth_key_in(domain.fabric(), info.ep_attr),
                             type_in(info) != FI_EP_RDM);
}

int open_scalable_endpoint(Domain& domain, const fi_info& info, fid_ep** result, void* context) {
  if (type_in(info) != FI_EP_RDM || domain.is_direct()) {
    LV_WARN(EP_CTRL,
            "only FI_EP_RDM is scalable; open the domain and the endpoint from such an entry");
    return -FI_ENOSYS;
  }
  const int error = check_class_and_key(domain, info);
  return error != 0 ? error : ScalableEndpoint::open(domain, info, result, context);
}

int open_endpoint(Domain& domain, const fi_info& info, fid_ep** result, void* context) {
  const fi_ep_type type = type_in(info);
  if (const int error = check_class_and_key(domain, info)) return error;
  if (type == FI_EP_MSG) return MsgEndpoint::open(domain, info, result, context);
  if (type == FI_EP_DGRAM) return DatagramEndpoint::open(domain, info, result, context);
  if (type == FI_EP_RDM && !domain.is_direct())
    return RdmEndpoint::open(domain, info, result, context);
  LV_WARN(EP_CTRL, "the domain has no such endpoint; open both from the same fi_info");
  return -FI_EINVAL;
}

int query_atomic(Domain& domain, fi_datatype datatype, fi_op op, fi_atomic_attr& attributes,
                 uint64_t flags) {
  if ((flags & FI_TAGGED) != 0 || domain.has_datagram_addresses()) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
    return refuse_flags(flags);
  const AtomicKind kind = flags == 0                 ? AtomicKind::Write
                          : flags == FI_FETCH_ATOMIC ? AtomicKind::Fetch
                                                     : AtomicKind::Compare;
  if (domain.is_direct()) {
    attributes = {1, sizeof(uint64_t)};
    return MsgEndpoint::query_atomic(domain, kind, datatype, op);
  }
  attributes = {RdmEndpoint::atomic_limit(domain, kind, datatype, op),
                RdmEndpoint::element_size(datatype)};
  return attributes.count != 0 ? 0 : -FI_EOPNOTSUPP;
}

int register_region(fid* domain, const fi_mr_attr* attributes, uint64_t flags, fid_mr** result) {
  if (attributes == nullptr || result == nullptr) return refuse_null("an argument");
  return controlled([&] {
    return Mr::open(static_cast<Domain&>(*reinterpret_cast<fid_domain*>(domain)), *attributes,
                    flags, result);
  });
}

int register_parts(fid* domain, const iovec* parts, size_t count, uint64_t access, uint64_t offset,
                   uint64_t requested_key, uint64_t flags, fid_mr** result, void* context) {
  fi_mr_attr attributes{};
  attributes.mr_iov = parts;
  attributes.iov_count = count;
  attributes.access = access;
  attributes.offset = offset;
  attributes.requested_key = requested_key;
  attributes.context = context;
  return register_region(domain, &attributes, flags, result);
}

constinit auto region_operations = make_table<fi_ops_mr>([](fi_ops_mr& table) {
  table.reg = [](fid* domain, const void* base, size_t size, uint64_t access, uint64_t offset,
                 uint64_t key, uint64_t flags, fid_mr** result, void* context) {
    const iovec part{const_cast<void*>(base), size};
    return register_parts(domain, &part, 1, access, offset, key, flags, result, context);
  };
  table.regv = register_parts;
  table.regattr = register_region;
});

constinit auto domain_operations = make_table<fi_ops_domain>([](fi_ops_domain& table) {
  table.av_open = Opener<open_av>::call;
  table.cq_open = Opener<Cq::open>::call;
  table.cntr_open = Opener<Cntr::open>::call;
  table.endpoint = Opener<open_endpoint>::call;
  table.srx_ctx = [](fid_domain* domain, fi_rx_attr* attributes, fid_ep** result, void* context) {
    return controlled([&] {
      auto& owner = static_cast<Domain&>(*domain);
      return owner.is_direct() ? SharedReceiveContext::open(owner, attributes, result, context)
                               : RdmSharedReceiveContext::open(owner, attributes, result, context);
    });
  };
  table.query_atomic = [](fid_domain* domain, fi_datatype datatype, fi_op op,
                          fi_atomic_attr* attributes, uint64_t flags) {
    return controlled([&] {
      return query_atomic(static_cast<Domain&>(*domain), datatype, op, *attributes, flags);
    });
  };
  table.scalable_ep = Opener<open_scalable_endpoint>::call;
  table.poll_open = [](fid_domain* domain, fi_poll_attr* attributes, fid_poll** result) {
    return controlled([&] {
      return PollSet::open(static_cast<Domain&>(*domain),
                           attributes != nullptr ? *attributes : fi_poll_attr{}, result);
    });
  };
  table.stx_ctx = [](fid_domain* domain, fi_tx_attr* attributes, fid_stx** result, void* context) {
    return controlled([&] {
      return SharedTransmitContext::open(static_cast<Domain&>(*domain), attributes, result,
                                         context);
    });
  };
});

int open_domain(Fabric& fabric, const fi_info& info, fid_domain** result, void* context) {
  if (info.domain_attr == nullptr || info.domain_attr->name == nullptr) {
    return refuse_null("the domain's name");
  }
  if (const int error = check_class_and_key(
          info.domain_attr->tclass, auth_key_in(fabric, info.domain_attr), is_direct(info))) {
    return error;
  }
  std::vector<Port> ports = usable_ports();
  const auto port = std::ranges::find(ports, info.domain_attr->name, &Port::domain_name);
  if (port == ports.end()) {
    LV_WARN(DOMAIN, "there is no active port %s; call fi_getinfo again", info.domain_attr->name);
    return -FI_ENODEV;
  }
  auto* domain = new Domain(fabric, info, *port, context);
  domain->ops = &domain_operations;
  domain->mr = &region_operations;
  *result = domain;
  return 0;
}

int try_wait(fid_fabric* /*fabric*/, fid** objects, int count) {
  for (fid* object : std::span(objects, static_cast<size_t>(std::max(count, 0)))) {
    auto* waitable = Object::as<Waitable>(object);
    if (waitable == nullptr) {
      LV_WARN(FABRIC, "cannot wait for that object; give queues and counters of this provider");
      return -FI_EINVAL;
    }
    if (const int result = waitable->try_wait()) return result;
  }
  return 0;
}

constinit auto fabric_operations = make_table<fi_ops_fabric>([](fi_ops_fabric& table) {
  table.domain = Opener<open_domain>::call;
  table.passive_ep = Opener<PassiveEndpoint::open>::call;
  table.eq_open = Opener<Eq::open>::call;
  table.wait_open = unsupported;
  table.trywait = try_wait;
});

}  // namespace

int open_fabric(fi_fabric_attr* attributes, fid_fabric** result, void* context) noexcept {
  return controlled([&] {
    *result = std::make_unique<Fabric>(fabric_operations, *attributes, context).release();
    return 0;
  });
}

}  // namespace lazyverbs
