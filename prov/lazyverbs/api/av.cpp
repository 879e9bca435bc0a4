#include "api/av.hpp"

#include "util/resolver.hpp"

namespace lazyverbs {
namespace {

// "node09" and 2 give "node11".
std::string nth_name(const std::string& name, size_t offset) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  if (offset == 0) return name;
  if (digits == name.size()) return "(no number to count from)";
  std::string number = std::to_string(std::strtoull(&name[digits], nullptr, 10) + offset);
  number.insert(0, name.size() - digits - std::min(number.size(), name.size() - digits), '0');
  return name.substr(0, digits) + number;
}

// For each node of a range, the addresses that it may have.
std::vector<std::vector<Address>> resolve_nodes(const char* first, size_t count,
                                                const char* service) {
  const DeferCancellation defer;
  const std::string name = first != nullptr ? first : "";
  const std::vector<Address> numeric =
      count > 1 && !name.empty() ? resolve(first, service, true) : std::vector<Address>();
  std::vector<std::vector<Address>> nodes(count);
  for (size_t n = 0; n < count; ++n) {
    if (numeric.empty()) {
      nodes[n] = resolve(nth_name(name, n).c_str(), service, false);
    } else if (const std::optional<Address> address = numeric.front().plus(n)) {
      nodes[n] = {*address};
    }
  }
  return nodes;
}

}  // namespace

Av::Av(Domain& domain, const fi_av_attr& attributes, void* context)
    : ObjectWith(FI_CLASS_AV, context),
      domain_(domain),
      reports_to_events_((attributes.flags & FI_EVENT) != 0) {
  static constinit auto operations = make_table<fi_ops_av>([](fi_ops_av& table) {
    table.insert = Entry<&Av::insert>::call;
    table.insertsvc = Entry<&Av::insert_named>::call;
    table.insertsym = Entry<&Av::insert_range>::call;
    table.remove = Entry<&Av::remove>::call;
    table.lookup = Entry<&Av::lookup>::call;
    table.straddr = [](fid_av* av, const void* address, char* buffer, size_t* room) {
      return static_cast<Av*>(av)->print(address, buffer, room);
    };
  });
  ops = &operations;
}

int Av::check(fi_av_attr& attributes) {
  constexpr int kMostContextBits = 32;
  if (attributes.name != nullptr) {
    LV_INFO(AV, "shared address vectors are not offered; leave name unset");
    return -FI_ENOSYS;
  }
  if (attributes.rx_ctx_bits < 0 || attributes.rx_ctx_bits > kMostContextBits) {
    LV_WARN(AV, "rx_ctx_bits cannot be %d; give 0 to %d", attributes.rx_ctx_bits, kMostContextBits);
    return -FI_EINVAL;
  }
  if ((attributes.flags & ~(FI_EVENT | FI_SYMMETRIC)) != 0) {
    LV_WARN(AV, "bad flags for an address vector; give only FI_EVENT or FI_SYMMETRIC");
    return -FI_EBADFLAGS;
  }
  if (attributes.type == FI_AV_UNSPEC) attributes.type = FI_AV_TABLE;
  if (attributes.type == FI_AV_TABLE || attributes.type == FI_AV_MAP) return 0;
  LV_WARN(AV, "bad type for an address vector; give FI_AV_TABLE or FI_AV_MAP");
  return -FI_EINVAL;
}

int Av::bind(::fid* other, uint64_t flags) {
  Eq* queue = as<Eq>(other);
  const BiasedLock::Guard guard(lock_);
  if (queue == nullptr || events_ || flags != 0) {
    LV_WARN(AV, "an address vector takes one event queue, without flags; bind it once");
    return -FI_EINVAL;
  }
  events_ = Use(*queue);
  return 0;
}

template <class Insert>
int Av::insert_each(size_t count, fi_addr_t* indices, uint64_t flags, void* context,
                    Insert insert_at) {
  if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0 || count > INT32_MAX) {
    LV_WARN(AV, "bad flags or count for an insertion; give only FI_MORE or FI_SYNC_ERR");
    return count > INT32_MAX ? -FI_EINVAL : -FI_EBADFLAGS;
  }
  const BiasedLock::Guard guard(lock_);
  if (reports_to_events_ && !events_) {
    LV_WARN(AV, "the address vector was opened with FI_EVENT; bind an event queue to it");
    return -FI_ENOEQ;
  }
  size_t inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const fi_addr_t index = insert_at(i);
    const bool refused = index == FI_ADDR_NOTAVAIL;
    if (indices != nullptr) indices[i] = index;
    if (!refused) ++inserted;
    if (reports_to_events_ && refused) {
      events_->push({.source = &fid, .error = -FI_EINVAL, .context = context, .value = i});
    } else if (!reports_to_events_ && (flags & FI_SYNC_ERR) != 0 && context != nullptr) {
      static_cast<int*>(context)[i] = refused ? FI_EINVAL : 0;
    }
  }
  if (inserted != count) {
    LV_WARN(AV, "%zu of %zu addresses are not of this domain's format; give names from fi_getname",
            count - inserted, count);
  }
  if (!reports_to_events_) return static_cast<int>(inserted);
  events_->push({.type = FI_AV_COMPLETE, .source = &fid, .context = context, .value = inserted});
  return 0;
}

int Av::insert(const void* addresses, size_t count, fi_addr_t* indices, uint64_t flags,
               void* context) {
  if (addresses == nullptr && count != 0) {
    LV_WARN(AV, "no addresses were given; pass an array of names from fi_getname");
    return -FI_EINVAL;
  }
  return insert_each(count, indices, flags, context, [&](size_t i) {
    return insert_one(static_cast<const std::byte*>(addresses) + i * address_size());
  });
}

int Av::insert_named(const char* node, const char* service, fi_addr_t* index, uint64_t flags,
                     void* context) {
  return insert_range(node, 1, service, 1, index, flags, context);
}

int Av::insert_range(const char* node, size_t nodes, const char* service, size_t services,
                     fi_addr_t* indices, uint64_t flags, void* context) {
  if (nodes != 0 && services > INT32_MAX / nodes) {
    LV_WARN(AV, "%zu nodes with %zu services each are too many; give at most %d in all", nodes,
            services, INT32_MAX);
    return -FI_EINVAL;
  }
  // Looked up first, since that may take long.
  const std::vector<std::vector<Address>> found =
      resolve_nodes(node, services != 0 ? nodes : 0, service);
  return insert_each(nodes * services, indices, flags, context, [&](size_t i) {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    for (const Address& address : found[i / services]) {
      const size_t port = address.port() + (i % services);
      if (index == FI_ADDR_NOTAVAIL && port <= UINT16_MAX)
        index = insert_service(address.with_port(static_cast<uint16_t>(port)));
    }
    return index;
  });
}

int Av::remove(fi_addr_t* indices, size_t count, uint64_t flags) {
  if (flags != 0) {
    LV_WARN(AV, "removal takes no flags; pass 0");
    return -FI_EBADFLAGS;
  }
  const BiasedLock::Guard guard(lock_);
  int result = 0;
  for (const fi_addr_t index : std::span(indices, count)) {
    if (!remove_one(index) && result == 0) result = refuse_index(index);
  }
  return result;
}

int Av::lookup(fi_addr_t index, void* buffer, size_t* room) {
  const BiasedLock::Guard guard(lock_);
  return copy_one(index, buffer, room) ? 0 : refuse_index(index);
}

const char* Av::print(const void* address, char* buffer, size_t* room) noexcept try {
  const std::string text = text_of(address);
  copy_text(text.c_str(), buffer, std::exchange(*room, text.size() + 1));
  return buffer;
} catch (const std::exception& exception) {
  report_exception(exception);
  return nullptr;
}

}  // namespace lazyverbs
