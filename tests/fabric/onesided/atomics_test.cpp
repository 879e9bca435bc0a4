// Atomic operations, against the reference in support/reference.hpp.
#include <criterion/criterion.h>

#include "fabric/onesided/support/contention.hpp"

using namespace onesided;

namespace {

constexpr size_t kMaxBytes = 4096;

std::string describe(Family family, fi_op op, fi_datatype type) {
  constexpr const char* kFamilyNames[] = {"base ", "fetching ", "comparing "};
  // fi_tostr reuses its buffer.
  std::string text = kFamilyNames[static_cast<size_t>(family)];
  text += fi_tostr(&op, FI_TYPE_ATOMIC_OP);
  return text + " on " + fi_tostr(&type, FI_TYPE_ATOMIC_TYPE);
}

void for_each_combination(Callback<void(Family, fi_op, const Datatype&)> visit) {
  for (const Datatype& type : datatypes()) {
    for (const Family family : kFamilies) {
      for (const fi_op op : kOps) {
        const Note note(describe(family, op, type.id));
        visit(family, op, type);
      }
    }
  }
}

// Three arrays that have every triple of the type's samples at some index.
struct Triples {
  explicit Triples(const Datatype& type) {
    const std::string samples = type.samples();
    const size_t count = samples.size() / type.size;
    const auto sample = [&](size_t i) {
      return samples.substr((i % count) * type.size, type.size);
    };
    for (size_t i = 0; i < count * count * count; ++i) {
      targets += sample(i);
      operands += sample(i / count);
      compares += sample(i / count / count);
    }
  }

  std::string targets, operands, compares;
};

int ask_endpoint(Node& node, Family family, fi_op op, fi_datatype type, size_t& count) {
  if (family == Family::Base) return fi_atomicvalid(node.ep(), type, op, &count);
  if (family == Family::Fetch) return fi_fetch_atomicvalid(node.ep(), type, op, &count);
  return fi_compare_atomicvalid(node.ep(), type, op, &count);
}

int ask_domain(Node& node, Family family, fi_op op, fi_datatype type, fi_atomic_attr& answer) {
  constexpr uint64_t kFlags[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
  return fi_query_atomic(node.domain.get(), type, op, &answer, kFlags[static_cast<size_t>(family)]);
}

// For a call that must be refused at once.
ssize_t attempt(Pair& pair, const Piece& piece, const Update& update, size_t count) {
  alignas(long double) static char values[2 * kMaxBytes];
  fid_ep* ep = pair.a.ep();
  const uint64_t address = piece.remote.addr;
  const uint64_t key = piece.remote.key;
  if (update.family == Family::Base) {
    return fi_atomic(ep, values, count, nullptr, pair.to_b, address, key, update.type, update.op,
                     nullptr);
  }
  if (update.family == Family::Fetch) {
    return fi_fetch_atomic(ep, values, count, nullptr, values, nullptr, pair.to_b, address, key,
                           update.type, update.op, nullptr);
  }
  return fi_compare_atomic(ep, values, count, nullptr, values, nullptr, values, nullptr, pair.to_b,
                           address, key, update.type, update.op, nullptr);
}

void expect_unsupported(Pair& pair, const Piece& piece, const Update& update) {
  size_t count = 0;
  fi_atomic_attr answer{};
  CHECK_EQ(ask_endpoint(pair.a, update.family, update.op, update.type, count), -FI_EOPNOTSUPP);
  CHECK_EQ(ask_domain(pair.a, update.family, update.op, update.type, answer), -FI_EOPNOTSUPP);
  CHECK_EQ(attempt(pair, piece, update, 1), -FI_EOPNOTSUPP);
}

Update some_update(Family family, fi_datatype type, size_t size) {
  return {family, family == Family::Compare ? FI_MSWAP : FI_SUM, type, pattern(fresh_seed(), size),
          pattern(fresh_seed(), size)};
}

}  // namespace

Test(atomics, every_operation_on_every_datatype_matches_the_reference) {
  Pair pair(with_rma());
  Region region(pair.b, kMaxBytes);
  for_each_combination([&](Family family, fi_op op, const Datatype& type) {
    if (!is_defined(family, op, type)) return;
    const Triples triples(type);
    const size_t size = triples.targets.size();
    region.store(0, triples.targets);
    const Update update{family, op, type.id, op == FI_ATOMIC_READ ? "" : triples.operands,
                        triples.compares};
    const Access access = flagged(region.piece(0, size), FI_DELIVERY_COMPLETE);
    if (op == FI_ATOMIC_READ) {
      Atomic(pair.a, pair.to_b, region.piece(0, size), update).expect_done();
    } else {
      Atomic(pair.a, pair.to_b, access, update).expect_done();
    }
    const std::string after = region.load(0, size);
    type.expect_equal(after, region.recorded(0, size));
    // Padding apart, nothing else has changed.
    region.record(0, after);
    region.expect();
  });
}

Test(atomics, the_valid_calls_and_the_query_tell_the_truth) {
  Pair pair(with_rma());
  Region region(pair.b, 2 * kMaxBytes);
  const Piece piece = region.whole();
  for_each_combination([&](Family family, fi_op op, const Datatype& type) {
    if (!is_defined(family, op, type)) {
      expect_unsupported(pair, piece, {family, op, type.id});
      return;
    }
    size_t count = 0;
    fi_atomic_attr answer{};
    CHECK_EQ(ask_endpoint(pair.a, family, op, type.id, count), 0);
    CHECK_EQ(ask_domain(pair.a, family, op, type.id, answer), 0);
    CHECK_EQ(count, kMaxBytes / type.size);
    CHECK_EQ(answer.count, count);
    CHECK_EQ(answer.size, type.size);
    CHECK_EQ(attempt(pair, piece, {family, op, type.id}, count + 1), -FI_EMSGSIZE);
  });

  fi_atomic_attr answer{};
  for (const uint64_t flags : {FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC, FI_TAGGED}) {
    CHECK(fi_query_atomic(pair.a.domain.get(), FI_UINT64, FI_SUM, &answer, flags) < 0);
  }
  for (const Family family : kFamilies) {
    for (const fi_datatype type : {FI_INT128, FI_UINT128}) {
      expect_unsupported(pair, piece, some_update(family, type, 0));
    }
    // The full count works.
    const Update update = some_update(family, FI_UINT8, kMaxBytes);
    Atomic(pair.a, pair.to_b, region.piece(0, kMaxBytes), update).expect_done();
    region.await();
  }
}

Test(atomics, every_call_gathers_and_scatters) {
  Pair pair(with_rma());
  Region first(pair.b, kMaxBytes);
  Region second(pair.b, kMaxBytes);
  for (const size_t unit : {size_t{4}, size_t{400}}) {
    const Piece plain = first.piece(4, 8 * unit);
    const std::vector<Piece> scattered = {second.piece(6 * unit, 2 * unit), first.piece(0, unit),
                                          second.piece(0, 4 * unit), first.piece(3 * unit, unit)};
    const std::vector<size_t> cuts = {unit, 3 * unit, 4 * unit};
    const Access accesses[] = {
        {.pieces = {plain}},
        {.pieces = {plain}, .call = Call::Inject},
        {.pieces = {plain}, .call = Call::Vector},
        {.pieces = {plain}, .call = Call::Vector, .cuts = cuts},
        {.pieces = scattered, .call = Call::Msg},
        {.pieces = scattered, .call = Call::Msg, .cuts = cuts, .misalignment = 1},
        {.pieces = scattered, .call = Call::Msg, .flags = FI_INJECT, .cuts = cuts}};
    for (const Access& access : accesses) {
      const Note note("access", static_cast<uint64_t>(&access - accesses));
      for (const Family family : kFamilies) {
        if (access.call == Call::Inject && family != Family::Base) continue;
        const Update update = some_update(family, FI_UINT32, 8 * unit);
        const Note what(describe(family, update.op, update.type));
        Atomic(pair.a, pair.to_b, access, update).expect_done();
        first.await();
        second.await();
      }
    }
  }
}

Test(atomics, many_peers_mix_operations_on_one_word) {
  constexpr uint64_t kContenders = 5;
  constexpr uint64_t kRounds = 21;
  Contention contention(kContenders, kRounds);
  Node owner(with_rma());
  const Registration registration(owner, contention.memory(), sizeof(Contention::Memory));

  // The owner takes part too, and one peer shares its device.
  std::list<Node> peers;
  std::vector<Contention::Route> routes = {{&owner, owner.insert(owner.name()), &registration}};
  while (routes.size() < kContenders) {
    Node& peer = peers.emplace_back(with_rma({.port = peers.size()}));
    owner.insert(peer.name());
    routes.push_back({&peer, peer.insert(owner.name()), &registration});
  }
  for (uint64_t round = 0; round < kRounds; ++round) contention.play(round, 0, routes);
  contention.expect_outcome();
}
