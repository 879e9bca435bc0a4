// The many RMA and atomic calls, each reduced to its most general form for an endpoint to serve.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "api/object.hpp"
#include "rdm/arithmetic.hpp"

namespace lazyverbs {

// An inject has no completion, whatever the endpoint's defaults say.
inline constexpr uint64_t kInjectOnly = FI_INJECT;

struct AtomicArrays {
  std::span<const fi_ioc> elements{};
  void** descs = nullptr;
};

// `Self` has:
//   uint64_t transmit_flags(), and uint64_t for_transmit(uint64_t flags)
//   ssize_t post_rma(const fi_msg_rma&, uint64_t flags), with FI_READ or FI_WRITE among the flags
//   ssize_t post_atomic(AtomicKind, const fi_msg_atomic&, AtomicArrays compare, result, flags)
//   int check_atomic(AtomicKind, fi_datatype, fi_op, size_t* count)
template <class Self>
class OneSidedCalls {
 public:
  static fi_ops_rma* rma_table() {
    static constinit auto table = make_table<fi_ops_rma>([](fi_ops_rma& t) {
      t.read = [](fid_ep* ep, void* buf, size_t size, void* desc, fi_addr_t peer, uint64_t address,
                  uint64_t key, void* context) {
        const iovec part{buf, size};
        return vector<FI_READ>(ep, &part, &desc, 1, peer, address, key, context);
      };
      t.readv = vector<FI_READ>;
      t.readmsg = general<FI_READ>;
      t.write = [](fid_ep* ep, const void* buf, size_t size, void* desc, fi_addr_t peer,
                   uint64_t address, uint64_t key, void* context) {
        return write(ep, {buf, size, desc}, 0, peer, {address, size, key}, context,
                     of(ep).transmit_flags());
      };
      t.writev = vector<FI_WRITE>;
      t.writemsg = general<FI_WRITE>;
      t.inject = [](fid_ep* ep, const void* buf, size_t size, fi_addr_t peer, uint64_t address,
                    uint64_t key) {
        return write(ep, {buf, size, nullptr}, 0, peer, {address, size, key}, nullptr, kInjectOnly);
      };
      t.writedata = [](fid_ep* ep, const void* buf, size_t size, void* desc, uint64_t data,
                       fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
        return write(ep, {buf, size, desc}, data, peer, {address, size, key}, context,
                     of(ep).transmit_flags() | FI_REMOTE_CQ_DATA);
      };
      t.injectdata = [](fid_ep* ep, const void* buf, size_t size, uint64_t data, fi_addr_t peer,
                        uint64_t address, uint64_t key) {
        return write(ep, {buf, size, nullptr}, data, peer, {address, size, key}, nullptr,
                     kInjectOnly | FI_REMOTE_CQ_DATA);
      };
    });
    return &table;
  }

  static fi_ops_atomic* atomic_table() {
    static constinit auto table = make_table<fi_ops_atomic>([](fi_ops_atomic& t) {
      fill_writes(t);
      fill_fetches(t);
      fill_compares(t);
      t.writevalid = valid<AtomicKind::Write>;
      t.readwritevalid = valid<AtomicKind::Fetch>;
      t.compwritevalid = valid<AtomicKind::Compare>;
    });
    return &table;
  }

 private:
  struct Buffer {
    const void* base;
    size_t size;
    void* desc;
  };
  struct Target {
    fi_addr_t peer;
    uint64_t address;
    uint64_t key;
    fi_datatype datatype;
    fi_op op;
    void* context;
  };
  // One array of elements, as a list of one.
  struct Single {
    Single(const void* base, size_t count, void* its_desc)
        : elements{const_cast<void*>(base), count}, desc(its_desc) {}
    operator AtomicArrays() { return {{&elements, 1}, &desc}; }
    fi_ioc elements;
    void* desc;
  };

  static Self& of(fid_ep* ep) { return static_cast<Self&>(*ep); }

  static ssize_t write(fid_ep* ep, Buffer buf, uint64_t data, fi_addr_t peer, fi_rma_iov remote,
                       void* context, uint64_t flags) noexcept {
    const iovec part{const_cast<void*>(buf.base), buf.size};
    return guarded([&] {
      return of(ep).post_rma({&part, &buf.desc, 1, peer, &remote, 1, context, data},
                             flags | FI_WRITE);
    });
  }

  template <uint64_t Direction>
  static ssize_t vector(fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t peer,
                        uint64_t address, uint64_t key, void* context) noexcept {
    const fi_rma_iov remote{address, SIZE_MAX, key};
    return guarded([&] {
      return of(ep).post_rma({parts, descs, count, peer, &remote, 1, context, 0},
                             of(ep).transmit_flags() | Direction);
    });
  }

  template <uint64_t Direction>
  static ssize_t general(fid_ep* ep, const fi_msg_rma* message, uint64_t flags) noexcept {
    flags = of(ep).for_transmit(flags & ~(FI_READ | FI_WRITE));
    return guarded([&] { return of(ep).post_rma(*message, flags | Direction); });
  }

  static ssize_t post_atomic(fid_ep* ep, AtomicKind kind, const Target& target,
                             AtomicArrays operand, AtomicArrays compare, AtomicArrays result,
                             uint64_t flags) noexcept {
    fi_rma_ioc remote{target.address, 0, target.key};
    for (const fi_ioc& part : target.op == FI_ATOMIC_READ ? result.elements : operand.elements) {
      remote.count += part.count;
    }
    const fi_msg_atomic message{operand.elements.data(),
                                operand.descs,
                                operand.elements.size(),
                                target.peer,
                                &remote,
                                1,
                                target.datatype,
                                target.op,
                                target.context,
                                0};
    return guarded([&] { return of(ep).post_atomic(kind, message, compare, result, flags); });
  }

  static ssize_t post_atomic(fid_ep* ep, AtomicKind kind, const fi_msg_atomic* message,
                             AtomicArrays compare, AtomicArrays result, uint64_t flags) noexcept {
    return guarded([&] {
      return of(ep).post_atomic(kind, *message, compare, result, of(ep).for_transmit(flags));
    });
  }

  template <AtomicKind Kind>
  static int valid(fid_ep* ep, fi_datatype datatype, fi_op op, size_t* count) noexcept {
    return guarded([&] { return of(ep).check_atomic(Kind, datatype, op, count); });
  }

  static constexpr void fill_writes(fi_ops_atomic& t) {
    t.write = [](fid_ep* ep, const void* buf, size_t count, void* desc, fi_addr_t peer,
                 uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
      return post_atomic(ep, AtomicKind::Write, {peer, address, key, datatype, op, context},
                         Single(buf, count, desc), {}, {}, of(ep).transmit_flags());
    };
    t.writev = [](fid_ep* ep, const fi_ioc* parts, void** descs, size_t count, fi_addr_t peer,
                  uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
      return post_atomic(ep, AtomicKind::Write, {peer, address, key, datatype, op, context},
                         {{parts, count}, descs}, {}, {}, of(ep).transmit_flags());
    };
    t.writemsg = [](fid_ep* ep, const fi_msg_atomic* message, uint64_t flags) {
      return post_atomic(ep, AtomicKind::Write, message, {}, {}, flags);
    };
    t.inject = [](fid_ep* ep, const void* buf, size_t count, fi_addr_t peer, uint64_t address,
                  uint64_t key, fi_datatype datatype, fi_op op) {
      return post_atomic(ep, AtomicKind::Write, {peer, address, key, datatype, op, nullptr},
                         Single(buf, count, nullptr), {}, {}, kInjectOnly);
    };
  }

  static constexpr void fill_fetches(fi_ops_atomic& t) {
    t.readwrite = [](fid_ep* ep, const void* buf, size_t count, void* desc, void* result,
                     void* result_desc, fi_addr_t peer, uint64_t address, uint64_t key,
                     fi_datatype datatype, fi_op op, void* context) {
      return post_atomic(ep, AtomicKind::Fetch, {peer, address, key, datatype, op, context},
                         Single(buf, count, desc), {}, Single(result, count, result_desc),
                         of(ep).transmit_flags());
    };
    t.readwritev = [](fid_ep* ep, const fi_ioc* parts, void** descs, size_t count, fi_ioc* results,
                      void** result_descs, size_t result_count, fi_addr_t peer, uint64_t address,
                      uint64_t key, fi_datatype datatype, fi_op op, void* context) {
      return post_atomic(ep, AtomicKind::Fetch, {peer, address, key, datatype, op, context},
                         {{parts, count}, descs}, {}, {{results, result_count}, result_descs},
                         of(ep).transmit_flags());
    };
    t.readwritemsg = [](fid_ep* ep, const fi_msg_atomic* message, fi_ioc* results,
                        void** result_descs, size_t result_count, uint64_t flags) {
      return post_atomic(ep, AtomicKind::Fetch, message, {},
                         {{results, result_count}, result_descs}, flags);
    };
  }

  static constexpr void fill_compares(fi_ops_atomic& t) {
    t.compwrite = [](fid_ep* ep, const void* buf, size_t count, void* desc, const void* compare,
                     void* compare_desc, void* result, void* result_desc, fi_addr_t peer,
                     uint64_t address, uint64_t key, fi_datatype datatype, fi_op op,
                     void* context) {
      return post_atomic(ep, AtomicKind::Compare, {peer, address, key, datatype, op, context},
                         Single(buf, count, desc), Single(compare, count, compare_desc),
                         Single(result, count, result_desc), of(ep).transmit_flags());
    };
    t.compwritev = [](fid_ep* ep, const fi_ioc* parts, void** descs, size_t count,
                      const fi_ioc* compares, void** compare_descs, size_t compare_count,
                      fi_ioc* results, void** result_descs, size_t result_count, fi_addr_t peer,
                      uint64_t address, uint64_t key, fi_datatype datatype, fi_op op,
                      void* context) {
      return post_atomic(ep, AtomicKind::Compare, {peer, address, key, datatype, op, context},
                         {{parts, count}, descs}, {{compares, compare_count}, compare_descs},
                         {{results, result_count}, result_descs}, of(ep).transmit_flags());
    };
    t.compwritemsg = [](fid_ep* ep, const fi_msg_atomic* message, const fi_ioc* compares,
                        void** compare_descs, size_t compare_count, fi_ioc* results,
                        void** result_descs, size_t result_count, uint64_t flags) {
      return post_atomic(ep, AtomicKind::Compare, message,
                         {{compares, compare_count}, compare_descs},
                         {{results, result_count}, result_descs}, flags);
    };
  }
};

}  // namespace lazyverbs
