#include "platform/globals.hpp"

#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>
#include <weft/device/target.hpp>

#include "base/errors.hpp"
#include "base/pages.hpp"
#include "base/per_process.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail {

namespace {

std::span<char> findGlobals() {
  std::span<char> found;
  const auto visitProgram = [](dl_phdr_info* program, size_t /*size*/, void* result) {
    const uintptr_t page = getpagesize();
    const std::span headers(program->dlpi_phdr, program->dlpi_phnum);
    const auto protectedPart = std::ranges::find(headers, PT_GNU_RELRO, &ElfW(Phdr)::p_type);
    const uintptr_t lowest = protectedPart != headers.end() ? protectedPart->p_vaddr + protectedPart->p_memsz : 0;
    uintptr_t begin = 0;
    uintptr_t end = 0;
    for (const ElfW(Phdr) & header : headers) {
      const uintptr_t first = std::max<uintptr_t>(header.p_vaddr, lowest) / page * page;
      const uintptr_t last = header.p_vaddr + header.p_memsz;
      if (header.p_type != PT_LOAD || (header.p_flags & PF_W) == 0 || last <= lowest) continue;
      if (end != 0 && first > end) break;
      begin = end == 0 ? first : begin;
      end = roundUp(last, page);
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    *static_cast<std::span<char>*>(result) = {reinterpret_cast<char*>(program->dlpi_addr + begin), end - begin};
    return 1;  // The libraries would follow.
  };
  dl_iterate_phdr(visitProgram, &found);
  return found;
}

/// Without library calls, which a sanitizer would report for the gaps that it keeps between variables.
[[gnu::no_sanitize("address")]] bool isZero(std::span<char> page) {
  const auto* words = reinterpret_cast<const volatile uint64_t*>(page.data());
  for (size_t index = 0; index < page.size() / sizeof *words; ++index) {
    if (words[index] != 0) return false;
  }
  return true;
}

/// Leaves holes for zeros, so that a large array costs nothing until it is used.
bool saveTo(const File& file, std::span<char> memory) {
  const size_t page = getpagesize();
  for (size_t offset = 0; offset < memory.size(); offset += page) {
    if (isZero(memory.subspan(offset, page))) continue;
    if (syscall(SYS_pwrite64, file.get(), memory.data() + offset, page, offset) != static_cast<long>(page))
      return false;
  }
  return true;
}

struct SharedGlobals {
  std::shared_ptr<const Share> share;
  std::span<char> pages;
};

/// Private memory with what the file holds; null if there is no room.
char* snapshotOf(const SharedGlobals& globals) {
  const int file = globals.share->pieces().front().file.get();
  void* mapped = mmap(nullptr, globals.pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* copy = static_cast<char*>(mapped);
  for (off_t at = lseek(file, 0, SEEK_DATA); at >= 0; at = lseek(file, at, SEEK_DATA)) {
    const ssize_t count = pread(file, copy + at, lseek(file, at, SEEK_HOLE) - at, at);
    if (count <= 0) {
      munmap(copy, globals.pages.size());
      return nullptr;
    }
    at += count;
  }
  return copy;
}

void keepFromChildren() {
  static thread_local std::span<char> pages;
  static thread_local char* snapshot;
  const auto prepare = [] {
    const auto& globals = perProcess<SharedGlobals>();
    pages = globals.pages;
    snapshot = globals.share ? snapshotOf(globals) : nullptr;
  };
  const auto inParent = [] {
    if (snapshot != nullptr) munmap(snapshot, pages.size());
  };
  const auto inChild = [] {
    if (pages.empty()) return;
    // Without a copy the child must rather crash than change its parent's variables.
    if (snapshot == nullptr ||
        mremap(snapshot, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) == MAP_FAILED) {
      mprotect(pages.data(), pages.size(), PROT_READ);
    }
  };
  [[maybe_unused]] static const int kRegistered = pthread_atfork(prepare, inParent, inChild);
}

bool hasOneThread() {
  std::error_code error;
  return std::distance(std::filesystem::directory_iterator("/proc/self/task", error), {}) == 1;
}

}  // namespace

std::span<char> shareGlobals() {
  const std::span<char> pages = findGlobals();
  auto& globals = perProcess<SharedGlobals>();
  if (globals.share || pages.empty() || !hasOneThread()) return pages;
  keepFromChildren();
  globals.share = Share::replace(pages, [&](const File& file) {
    // A signal's handler could write to them between the copy and the mapping.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool isMoved = saveTo(file, pages) && mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                                                     MAP_SHARED | MAP_FIXED, file.get(), 0) != MAP_FAILED;
    const int code = errno;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (!isMoved) throw SysError("could not move the global variables into shared memory", code);
  });
  globals.pages = pages;
  return pages;
}

}  // namespace weft::detail
