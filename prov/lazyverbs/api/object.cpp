#include "api/object.hpp"

#include <algorithm>
#include <cstdio>

#include "util/bytes.hpp"
#include "util/limits.hpp"

namespace lazyverbs {
namespace {

// Layered providers probe for extensions, so this is no cause for a warning.
template <class... Args>
int no_extension(Args... /*unused*/) {
  return -FI_ENOSYS;
}

}  // namespace

int report_exception(const std::exception& exception) noexcept {
  LV_WARN(CORE, "out of memory (%s); %s, and call again", exception.what(),
          remedy_for_resource(ENOMEM).c_str());
  return -FI_ENOMEM;
}

int report_unsupported() noexcept {
  LV_WARN(CORE, "this object does not offer that call; see its capabilities in fi_info -v");
  return -FI_ENOSYS;
}

Object::Operations Object::operations_for(Object* (*object_of)(fid*)) {
  Operations operations{};
  operations.size = sizeof(fi_ops);
  operations.close = close_entry;
  operations.bind = [](fid* object, fid* other, uint64_t flags) {
    return controlled([&] { return behind(object)->bind(other, flags); });
  };
  operations.control = [](fid* object, int command, void* argument) {
    return controlled([&] { return behind(object)->control(command, argument); });
  };
  operations.ops_open = [](fid* object, const char* name, uint64_t flags, void** result, void*) {
    return behind(object)->open_extension(name, flags, result);
  };
  operations.ops_set = [](fid* object, const char* name, uint64_t flags, void* table, void*) {
    return behind(object)->set_operations(name, flags, table);
  };
  operations.object_of = object_of;
  return operations;
}

Object* Object::behind(fid* object) {
  if (object == nullptr || object->ops == nullptr || object->ops->close != close_entry) {
    return nullptr;
  }
  return static_cast<Operations*>(object->ops)->object_of(object);
}

int Object::close_entry(fid* object) noexcept {
  return controlled([&] { return behind(object)->close(); });
}

int Object::close() {
  if (const size_t users = users_) {
    LV_WARN(CORE, "%zu objects still depend on this one; close them first", users);
    return -FI_EBUSY;
  }
  delete this;
  return 0;
}

int Object::bind(fid* /*other*/, uint64_t /*flags*/) { return report_unsupported(); }

int Object::control(int /*command*/, void* /*argument*/) { return no_extension(); }

int Object::open_extension(const char* /*name*/, uint64_t /*flags*/, void** /*operations*/) {
  return no_extension();
}

int Object::set_operations(const char* /*name*/, uint64_t /*flags*/, const void* /*operations*/) {
  return no_extension();
}

int copy_out(const void* value, size_t size, void* buffer, size_t* room) {
  const size_t available = std::exchange(*room, size);
  if (buffer != nullptr) copy_bytes(buffer, value, std::min(size, available));
  return buffer != nullptr && size <= available ? 0 : -FI_ETOOSMALL;
}

const char* copy_text(const char* text, char* buffer, size_t room) {
  if (buffer == nullptr || room == 0) return text;
  std::snprintf(buffer, room, "%s", text);
  return buffer;
}

}  // namespace lazyverbs
