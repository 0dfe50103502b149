#include "platform/gdr_copy.hpp"

#include <weft/device/target.hpp>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/library.hpp"

namespace weft::detail {

namespace {

struct GdrCopy {
  using Handle = GdrMapping::Handle;

  GdrCopy() {
    library.find(open, "gdr_open");
    library.find(close, "gdr_close");
    library.find(pin, "gdr_pin_buffer");
    library.find(unpin, "gdr_unpin_buffer");
    library.find(map, "gdr_map");
    library.find(unmap, "gdr_unmap");
    library.find(copyTo, "gdr_copy_to_mapping");
  }

  Library library{"libgdrapi.so.2"};
  void* (*open)() = nullptr;
  int (*close)(void*) = nullptr;
  int (*pin)(void*, unsigned long, size_t, uint64_t, uint32_t, Handle*) = nullptr;
  int (*unpin)(void*, Handle) = nullptr;
  int (*map)(void*, Handle, void**, size_t) = nullptr;
  int (*unmap)(void*, Handle, void*, size_t) = nullptr;
  int (*copyTo)(Handle, void*, const void*, size_t) = nullptr;
};

const GdrCopy& gdrCopy() {
  static const GdrCopy& functions = *new GdrCopy;
  return functions;
}

}  // namespace

std::unique_ptr<GdrMapping> GdrMapping::tryMap(std::span<char> memory) {
  if (!gdrCopy().library.problem().empty()) return nullptr;
  auto made = std::make_unique<GdrMapping>(memory);
  const ReservedStandardDescriptors reserved;
  made->session_ = gdrCopy().open();
  if (made->session_ == nullptr) return nullptr;
  made->isPinned_ = gdrCopy().pin(made->session_, addressOf(memory.data()), memory.size(), 0, 0, &made->pinned_) == 0;
  void* mapped = nullptr;
  if (!made->isPinned_ || gdrCopy().map(made->session_, made->pinned_, &mapped, memory.size()) != 0) return nullptr;
  made->mapped_ = mapped;
  return made;
}

GdrMapping::~GdrMapping() {
  if (mapped_ != nullptr) gdrCopy().unmap(session_, pinned_, mapped_, memory_.size());
  if (isPinned_) gdrCopy().unpin(session_, pinned_);
  if (session_ != nullptr) gdrCopy().close(session_);
}

void GdrMapping::store(uint64_t* word, uint64_t value) const {
  void* place = static_cast<char*>(mapped_) + (addressOf(word) - addressOf(memory_.data()));
  const int code = gdrCopy().copyTo(pinned_, place, &value, sizeof value);
  if (code != 0) throw SysError("could not store a word through GDRCopy", code);
}

}  // namespace weft::detail
