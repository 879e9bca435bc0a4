#pragma once

#include <string>

#include "api/domain.hpp"
#include "rdm/address_table.hpp"

namespace lazyverbs {

// The calls of an address vector, over whatever kind of address its subclass keeps.
class Av : public ObjectWith<fid_av> {
 public:
  Domain& domain() const { return *domain_; }
  // Also settles the attributes' type.
  static int check(fi_av_attr& attributes);

 protected:
  Av(Domain& domain, const fi_av_attr& attributes, void* context);

  BiasedLock& lock() const { return lock_; }

  // Those that touch the entries run under the lock.
  virtual size_t address_size() const = 0;
  // Each gives FI_ADDR_NOTAVAIL for an address that it cannot take.
  virtual fi_addr_t insert_one(const void* address) = 0;
  virtual fi_addr_t insert_service(const Address& address) = 0;
  virtual bool remove_one(fi_addr_t index) = 0;
  virtual bool copy_one(fi_addr_t index, void* buffer, size_t* room) const = 0;
  virtual std::string text_of(const void* address) const = 0;

 private:
  int bind(::fid* other, uint64_t flags) override;
  int insert(const void* addresses, size_t count, fi_addr_t* indices, uint64_t flags,
             void* context);
  int insert_named(const char* node, const char* service, fi_addr_t* index, uint64_t flags,
                   void* context);
  int insert_range(const char* node, size_t nodes, const char* service, size_t services,
                   fi_addr_t* indices, uint64_t flags, void* context);
  int remove(fi_addr_t* indices, size_t count, uint64_t flags);
  int lookup(fi_addr_t index, void* buffer, size_t* room);
  const char* print(const void* address, char* buffer, size_t* room) noexcept;
  template <class Insert>
  int insert_each(size_t count, fi_addr_t* indices, uint64_t flags, void* context,
                  Insert insert_at);

  Use<Domain> domain_;
  Use<Eq> events_;
  const bool reports_to_events_;
  mutable BiasedLock lock_;
};

}  // namespace lazyverbs
