#include "api/inheritance.hpp"

#include <pthread.h>
#include <rdma/fi_domain.h>

#include <bit>
#include <memory>
#include <mutex>
#include <vector>

#include "api/refusing_tables.hpp"

namespace lazyverbs {
namespace {

// Not a list, through which opening one object would write to another that a thread is using.
struct OpenFids {
  // Some are null.
  std::vector<fid*> slots;
  // It has room for all.
  std::vector<size_t> spare;
};

constinit std::mutex objects_mutex;
// It has no destructor, since other threads go on while one runs exit().
constinit OpenFids* open_fids = nullptr;

// `fill` puts in refusals, and may keep those of the old calls that need no state.
template <class Table, class Fill>
void replace(Table*& table, Fill fill) {
  // Another thread is still making the object, and nobody has it.
  if (table == nullptr) return;
  static Table refusing = make_table<Table>([&](Table& fresh) { fill(fresh, *table); });
  table = &refusing;
}

template <class... Slots>
void refuse(Slots&... slots) {
  fill_with_refusals<Refusing::Inherited>(slots...);
}

void disown_endpoint(fi_ops_ep*& calls, fi_ops_cm*& cm) {
  replace(calls, [](auto& t, auto& /*old*/) {
    refuse(t.cancel, t.getopt, t.setopt, t.tx_ctx, t.rx_ctx, t.rx_size_left, t.tx_size_left);
  });
  replace(cm, [](auto& t, auto& /*old*/) {
    refuse(t.setname, t.getname, t.getpeer, t.connect, t.listen, t.accept, t.reject, t.shutdown,
           t.join);
  });
}

template <class Face>
Face& face(fid& object) {
  return reinterpret_cast<Face&>(object);
}

void disown_queues(fid& object) {
  if (object.fclass == FI_CLASS_CQ) {
    replace(face<fid_cq>(object).ops, [](auto& t, auto& old) {
      refuse(t.read, t.readfrom, t.readerr, t.sread, t.sreadfrom, t.signal);
      t.strerror = old.strerror;
    });
  } else if (object.fclass == FI_CLASS_EQ) {
    replace(face<fid_eq>(object).ops, [](auto& t, auto& old) {
      refuse(t.read, t.readerr, t.write, t.sread);
      t.strerror = old.strerror;
    });
  } else if (object.fclass == FI_CLASS_CNTR) {
    replace(face<fid_cntr>(object).ops, [](auto& t, auto& /*old*/) {
      refuse(t.add, t.set, t.wait, t.adderr, t.seterr);
      t.read = t.readerr = [](fid_cntr*) { return uint64_t{0}; };
    });
  }
}

void disown(fid& object) {
  switch (object.fclass) {
    case FI_CLASS_FABRIC:
      replace(face<fid_fabric>(object).ops, [](auto& t, auto& /*old*/) {
        refuse(t.domain, t.passive_ep, t.eq_open, t.wait_open, t.trywait);
      });
      break;
    case FI_CLASS_DOMAIN:
      replace(face<fid_domain>(object).ops, [](auto& t, auto& /*old*/) {
        refuse(t.av_open, t.cq_open, t.endpoint, t.scalable_ep, t.cntr_open, t.poll_open, t.stx_ctx,
               t.srx_ctx, t.query_atomic);
      });
      replace(face<fid_domain>(object).mr,
              [](auto& t, auto& /*old*/) { refuse(t.reg, t.regv, t.regattr); });
      break;
    case FI_CLASS_AV:
      replace(face<fid_av>(object).ops, [](auto& t, auto& old) {
        refuse(t.insert, t.insertsvc, t.insertsym, t.remove, t.lookup);
        t.straddr = old.straddr;
      });
      break;
    case FI_CLASS_EP:
    case FI_CLASS_SEP:
    case FI_CLASS_TX_CTX:
    case FI_CLASS_RX_CTX:
    case FI_CLASS_SRX_CTX:
      disown_endpoint(face<fid_ep>(object).ops, face<fid_ep>(object).cm);
      refuse_data_calls(face<fid_ep>(object), Refusing::Inherited);
      break;
    case FI_CLASS_PEP:
      disown_endpoint(face<fid_pep>(object).ops, face<fid_pep>(object).cm);
      break;
    case FI_CLASS_POLL:
      replace(face<fid_poll>(object).ops,
              [](auto& t, auto& /*old*/) { refuse(t.poll, t.poll_add, t.poll_del); });
      break;
    default:
      disown_queues(object);
  }
  replace(object.ops, [](auto& t, auto& /*old*/) {
    refuse(t.bind, t.control, t.ops_open, t.ops_set);
    t.close = [](fid*) { return 0; };
  });
}

// The child's copies are never destroyed.
void disown_all() {
  if (const std::unique_ptr<OpenFids> inherited{std::exchange(open_fids, nullptr)}) {
    for (fid* object : inherited->slots) {
      if (object != nullptr) disown(*object);
    }
  }
  objects_mutex.unlock();
}

}  // namespace

Inheritance::Inheritance(fid& object) {
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { objects_mutex.lock(); }, [] { objects_mutex.unlock(); }, disown_all);
  const std::lock_guard guard(objects_mutex);
  auto first = open_fids == nullptr ? std::make_unique<OpenFids>() : nullptr;
  auto& [slots, spare] = first ? *first : *open_fids;
  if (spare.empty()) {
    spare.reserve(std::bit_ceil(slots.size() + 1));
    slots.push_back(nullptr);
    spare.push_back(slots.size() - 1);
  }
  slot_ = spare.back();
  spare.pop_back();
  slots[slot_] = &object;
  if (first) open_fids = first.release();
}

Inheritance::~Inheritance() {
  const std::lock_guard guard(objects_mutex);
  open_fids->slots[slot_] = nullptr;
  open_fids->spare.push_back(slot_);
  if (open_fids->spare.size() == open_fids->slots.size()) delete std::exchange(open_fids, nullptr);
}

}  // namespace lazyverbs
