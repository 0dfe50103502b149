#include "team/setup/gather_bytes.hpp"

namespace weft::detail {

std::vector<Bytes> gatherBytes(Bootstrap& bootstrap, std::string_view action, const std::function<Bytes()>& make) {
  constexpr uint32_t kMaxBytes = 4096;
  struct Head {
    uint32_t bytes;
    uint32_t isError;
  };

  Bytes own;
  std::exception_ptr failure;
  try {
    own = make();
    if (own.size() > kMaxBytes) throwError(ErrorCode::InternalError, "a message of {} bytes is too long", own.size());
  } catch (const BaseError& error) {
    failure = std::current_exception();
    const std::string_view message = std::string_view(error.what()).substr(0, kMaxBytes);
    own.assign(message.begin(), message.end());
  }
  const size_t self = bootstrap.getRank();
  std::vector<Head> heads(bootstrap.getNranks());
  heads[self] = {static_cast<uint32_t>(own.size()), failure ? 1U : 0U};
  bootstrap.allGather(heads.data(), sizeof(Head));

  const uint32_t longest = std::ranges::max(heads, {}, &Head::bytes).bytes;
  if (longest > kMaxBytes) throwInvalid("the ranks are making different set-up calls");
  Bytes all(heads.size() * longest);
  std::ranges::copy(own, all.begin() + self * longest);
  if (longest > 0) bootstrap.allGather(all.data(), static_cast<int>(longest));
  if (failure) std::rethrow_exception(failure);

  std::vector<Bytes> gathered;
  for (const Head& head : heads) {
    const std::string_view part(all.data() + gathered.size() * longest, head.bytes);
    if (head.isError != 0) {
      throwError(ErrorCode::RemoteError, "rank {} could not {}: {}", gathered.size(), action, printable(part));
    }
    gathered.emplace_back(part.begin(), part.end());
  }
  return gathered;
}

void onAllRanks(Bootstrap& bootstrap, std::string_view action, const std::function<void()>& work) {
  gatherBytes(bootstrap, action, [&] {
    work();
    return Bytes();
  });
}

}  // namespace weft::detail
