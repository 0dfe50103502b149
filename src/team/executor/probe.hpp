#pragma once

#include "platform/cells.hpp"
#include "platform/gpu_queue.hpp"

namespace weft::detail {

/// The host's way to small things in a GPU's memory, while kernels run.
class Probe {
 public:
  explicit Probe(int device)
      : cell_(allocateHostCell({DeviceType::GPU, device})), queue_(requireGpu().createQueue(device), cell_) {}

  template <class T>
  T read(const T* from) {
    startReading(from);
    queue_.drain();
    return *static_cast<const T*>(cell_.get());
  }

  /// False if its copies are held up, as they can be behind a kernel that waits. One then stays under way.
  bool answersWithin(Duration limit, const uint64_t* word) {
    if (queue_->idle()) startReading(word);
    return Deadline(limit).poll([this] { return queue_->idle(); });
  }

  void write(uint64_t* word, uint64_t value) { queue_->store(word, value); }

 private:
  template <class T>
  void startReading(const T* from) {
    static_assert(sizeof(T) <= kCellBytes);
    queue_->copy(std::array{Copy{static_cast<char*>(cell_.get()), reinterpret_cast<const char*>(from), sizeof(T)}});
  }

  std::shared_ptr<void> cell_;
  SideQueue queue_;
};

}  // namespace weft::detail
