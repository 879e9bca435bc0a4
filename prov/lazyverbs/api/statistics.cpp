#include "api/statistics.hpp"

#include <cinttypes>

namespace lazyverbs {
namespace {

template <class Ours, class Theirs>
constexpr bool same_number(Ours ours, Theirs theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}
static_assert(same_number(Connection::State::Established, FI_LAZYVERBS_ESTABLISHED) &&
              same_number(Connection::State::Destroyed, FI_LAZYVERBS_DESTROYED) &&
              same_number(kMaxTransports, FI_LAZYVERBS_MAX_LINKS) &&
              same_number(Protocol::Atomic, FI_LAZYVERBS_ATOMIC) &&
              same_number(kMaxRails, FI_LAZYVERBS_MAX_RAILS) &&
              same_number(Rails::Event::FailedBack, FI_LAZYVERBS_FAILED_BACK));

void add_rails(Rails& rails, fi_lazyverbs_stats& stats) {
  stats.rails = rails.size();
  stats.pinned_bytes = rails.pinned_bytes();
  stats.resumes = rails.moves(Rails::Event::Resumed);
  stats.fail_overs = rails.moves(Rails::Event::FailedOver);
  stats.fail_backs = rails.moves(Rails::Event::FailedBack);
  for (size_t rail = 0; rail < rails.size(); ++rail) {
    if (rail != 0) stats.pd_refs += rails.protection(rail).references();
    stats.striped_bytes[rail] = rails.striped_bytes(rail);
  }
}

void log_rails(const Rails& rails, const fi_lazyverbs_stats& stats) {
  const char* name = rails.port(0).domain_name.c_str();
  LV_NOTICE(DOMAIN, "%s had %" PRIu64 " resumes, %" PRIu64 " fail-overs and %" PRIu64 " fail-backs",
            name, stats.resumes, stats.fail_overs, stats.fail_backs);
  for (size_t rail = 0; rail < rails.size() && rails.size() > 1; ++rail) {
    LV_NOTICE(DOMAIN, "%s striped %" PRIu64 " bytes over %s", name, stats.striped_bytes[rail],
              rails.port(rail).domain_name.c_str());
  }
}

fi_lazyverbs_stats collect_statistics(Domain& domain) {
  fi_lazyverbs_stats stats{};
  Runtime& runtime = domain.fabric().runtime();
  stats.contexts = runtime.devices().open_contexts();
  runtime.connections().for_each([&](const ConnectionList::Member& member) {
    const auto& connection = static_cast<const Connection&>(member);
    fi_lazyverbs_connections& row = stats.connections[static_cast<size_t>(connection.state())];
    ++row.count;
    row.alloc_refs += connection.references(RefKind::Alloc);
    row.qp_refs += connection.references(RefKind::Qp);
    row.queue_refs += connection.references(RefKind::Queue);
  });

  const MrCache::Counts cache = domain.mr_cache().counts();
  stats.pd_refs = domain.protection().references();
  stats.pinned_bytes = domain.protection().pinned_bytes();
  stats.cache_hits = cache.hits;
  stats.cache_misses = cache.misses;
  stats.cache_invalidations = cache.invalidations;
  stats.rails = domain.port().node_local ? 0 : 1;
  if (Rails* rails = domain.rails()) add_rails(*rails, stats);
  const Traffic::Counts traffic = domain.traffic().total();
  for (size_t transport = 0; transport < kMaxTransports; ++transport) {
    for (size_t protocol = 0; protocol < Traffic::kProtocols; ++protocol) {
      stats.traffic[transport][protocol] = {traffic[transport][protocol].operations,
                                            traffic[transport][protocol].bytes};
    }
  }
  return stats;
}

int get_stats(fid_domain* face, fi_lazyverbs_stats* result, size_t size) {
  auto* domain = face != nullptr ? Object::as<Domain>(&face->fid) : nullptr;
  if (domain == nullptr || result == nullptr) {
    LV_WARN(DOMAIN, "cannot give statistics; pass an open domain of this provider, and a buffer");
    return -FI_EINVAL;
  }
  const fi_lazyverbs_stats stats = collect_statistics(*domain);
  std::memset(result, 0, size);
  std::memcpy(result, &stats, std::min(size, sizeof stats));
  return 0;
}

}  // namespace

fi_lazyverbs_ops_domain* extension_operations() {
  static constinit auto operations = make_table<fi_lazyverbs_ops_domain>(
      [](fi_lazyverbs_ops_domain& table) { table.get_stats = get_stats; });
  return &operations;
}

void log_statistics(Domain& domain) {
  constexpr std::array<const char*, kMaxTransports> kTransports = {"self", "shm", "verbs"};
  constexpr std::array<const char*, Traffic::kProtocols> kProtocols = {"eager", "rendezvous", "rma",
                                                                       "atomic"};
  const fi_lazyverbs_stats stats = collect_statistics(domain);
  const char* name = domain.port().domain_name.c_str();
  LV_NOTICE(DOMAIN,
            "%s closes; it opened its device %zu times, and pinned at most %zu bytes; registration "
            "cache: %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64 " invalidations",
            name, domain.protection().openings(), domain.protection().most_pinned_bytes(),
            stats.cache_hits, stats.cache_misses, stats.cache_invalidations);
  if (const Rails* rails = domain.rails()) log_rails(*rails, stats);
  for (size_t transport = 0; transport < kTransports.size(); ++transport) {
    for (size_t protocol = 0; protocol < kProtocols.size(); ++protocol) {
      const fi_lazyverbs_traffic& traffic = stats.traffic[transport][protocol];
      if (traffic.operations == 0) continue;
      LV_NOTICE(DOMAIN, "%s %s %s: %" PRIu64 " operations, %" PRIu64 " bytes", name,
                kTransports[transport], kProtocols[protocol], traffic.operations, traffic.bytes);
    }
  }
}

}  // namespace lazyverbs
