// What all of libfabric's objects share: the C boundary, and refusing to close while in use.
#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <exception>
#include <memory>
#include <type_traits>

#include "api/inheritance.hpp"
#include "util/cancellation.hpp"
#include "util/immovable.hpp"
#include "util/log.hpp"

namespace lazyverbs {

// Logs the exception, which can only be for want of memory, and gives the error for it.
int report_exception(const std::exception& exception) noexcept;
int report_unsupported() noexcept;

// Keeps exceptions from crossing the C boundary.
template <class Call>
auto guarded(Call call) noexcept -> decltype(call()) {
  try {
    return call();
  } catch (const std::exception& exception) {
    return report_exception(exception);
  }
}

// The same for a control call, which may reach libc's cancellation points outside any lock.
template <class Call>
auto controlled(Call call) noexcept -> decltype(call()) {
  const DeferCancellation defer;
  return guarded(call);
}

// These two fit any slot of an operation table.
template <class R, class... Args>
R unsupported(Args... /*unused*/) noexcept {
  return report_unsupported();
}

template <class R, class... Args>
R not_enabled(Args... /*unused*/) noexcept {
  LV_WARN(EP_DATA, "the endpoint is not enabled; bind it, and call fi_enable first");
  return -FI_EOPBADSTATE;
}

// An operation table with its size filled in, and the rest by `fill`.
template <class Table, class Fill>
constexpr Table make_table(Fill fill) {
  Table table{};
  table.size = sizeof table;
  fill(table);
  return table;
}

// Entry<&T::method>::call is the method as a C function, which takes the fid first and never
// throws.
template <auto Method>
struct Entry;

template <class T, class R, class... Args, R (T::*Method)(Args...)>
struct Entry<Method> {
  template <class Fid>
  static R call(Fid* object, Args... arguments) noexcept {
    T& self = static_cast<T&>(*reinterpret_cast<typename T::Face*>(object));
    if constexpr (std::is_signed_v<R>) {
      return guarded([&] { return (self.*Method)(arguments...); });
    } else {
      return (self.*Method)(arguments...);
    }
  }

  // For one in which the thread may be cancelled, which unwinds through it.
  template <class Fid>
  static R blocking_call(Fid* object, Args... arguments) try {
    return (static_cast<T&>(*reinterpret_cast<typename T::Face*>(object)).*Method)(arguments...);
  } catch (const std::exception& exception) {
    return report_exception(exception);
  }
};

class Object : Immovable {
 public:
  virtual ~Object() = default;

  // Null unless the fid is ours, and a T.
  template <class T>
  static T* as(fid* object) {
    return dynamic_cast<T*>(behind(object));
  }

 protected:
  Object() = default;

  // The fid's operations, and the way back from the fid to its object.
  struct Operations : fi_ops {
    Object* (*object_of)(fid*);
  };
  static Operations operations_for(Object* (*object_of)(fid*));

  // Deletes the object, unless it is in use.
  virtual int close();
  virtual int bind(fid* other, uint64_t flags);
  virtual int control(int command, void* argument);
  virtual int open_extension(const char* name, uint64_t flags, void** operations);
  virtual int set_operations(const char* name, uint64_t flags, const void* operations);

 private:
  template <class>
  friend class Use;

  static Object* behind(fid* object);
  static int close_entry(fid* object) noexcept;

  std::atomic<size_t> users_ = 0;
};

// An object that the application knows as a `Fid`.
template <class Fid>
class ObjectWith : public Object, public Fid {
 public:
  using Face = Fid;

 protected:
  ObjectWith(size_t fclass, void* context) : Fid() {
    static Operations operations = operations_for([](::fid* object) -> Object* {
      return static_cast<ObjectWith*>(reinterpret_cast<Fid*>(object));
    });
    this->fid = {fclass, context, &operations};
  }

 private:
  Inheritance inheritance_{this->fid};
};

// Keeps an object from closing.
template <class T>
class Use {
 public:
  Use() = default;
  explicit Use(T& object) : object_(&object) { ++static_cast<Object&>(object).users_; }

  explicit operator bool() const { return object_ != nullptr; }
  T* get() const { return object_.get(); }
  T* operator->() const { return object_.get(); }
  T& operator*() const { return *object_; }

 private:
  struct Release {
    void operator()(T* object) const { --static_cast<Object*>(object)->users_; }
  };
  std::unique_ptr<T, Release> object_;
};

// For a getter that takes a buffer and its size. Gives the whole size, and as much as fits.
int copy_out(const void* value, size_t size, void* buffer, size_t* room);
// For the strerror calls.
const char* copy_text(const char* text, char* buffer, size_t room);

}  // namespace lazyverbs
