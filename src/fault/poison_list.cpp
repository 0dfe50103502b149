#include "fault/poison_list.hpp"

#include "platform/cells.hpp"

namespace weft::detail {

PoisonList::PoisonList(Device gpu)
    : gpu_(gpu), list_(std::static_pointer_cast<DevicePoisonList>(allocateHostCell(gpu))) {}

bool PoisonList::isWalked() const {
  fence();  // Pairs with the first in `poisonCounters`.
  return loadRelaxed(&list_->walked) != 0;
}

std::shared_ptr<void> PoisonList::add(uint64_t* counter, std::shared_ptr<const void> mapping) {
  const std::scoped_lock lock(mutex_);
  if (unused_.empty()) {
    const auto made = std::static_pointer_cast<PoisonEntry>(allocateHostCell(gpu_));
    made->next = list_->first;
    storeRelease(&list_->first, addressOf(made.get()));
    kept_.push_back(made);
    unused_.push_back(made.get());
  }
  PoisonEntry* node = unused_.back();
  unused_.pop_back();
  storeRelease(&node->counter, addressOf(counter));

  return {node, [this, mapping = std::move(mapping)](PoisonEntry* used) {
            storeRelease(&used->counter, 0);
            const std::scoped_lock removing(mutex_);
            unused_.push_back(used);
            if (isWalked()) kept_.push_back(mapping);
          }};
}

}  // namespace weft::detail
