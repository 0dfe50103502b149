// A rank that makes checked calls for ever, shrinks its team after each fault, and does as rig.py tells it.
//
// usage: chaos_worker cpu|gpu NAME
//   Names are numbers, and a worker's inputs follow from its name. Orders come on standard input, and events go to
//   standard output as "SECONDS EVENT MEMBERS TEXT", with the members' names in the order of their ranks.

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <iostream>
#include <iterator>
#include <mutex>
#include <numeric>
#include <sstream>
#include <thread>
#include <weft/buffer.hpp>
#include <weft/team.hpp>

#ifdef WEFT_HAS_GPU
#include <weft/cuda/check.hpp>
#endif

namespace {

using Names = std::vector<int>;

constexpr std::array<size_t, 7> kCounts{4, 1000, 16, 40'000, 257, 3000, 300'000};
constexpr size_t kMostRanks = 16;

void tell(const char* event, const Names& members = {}, const std::string& text = "") {
  std::string list = "-";
  for (const int name : members) list += "," + std::to_string(name);
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  std::printf("%.6f %s %s %s\n", now.count(), event, list.c_str(), text.c_str());
  static_cast<void>(std::fflush(stdout));
}

/// The main thread takes orders between two steps. An abort cannot wait for that.
class Orders {
 public:
  Orders() {
    std::thread([this] { listen(); }).detach();
  }

  /// Empty if there is none, and it need not wait for one.
  std::istringstream take(bool waits) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !waits || !lines_.empty(); });
    if (lines_.empty()) return {};
    std::istringstream line(lines_.front());
    lines_.pop_front();
    return line;
  }

  void setTeam(weft::Team team) {
    const std::scoped_lock lock(teamMutex_);
    std::swap(team_, team);
  }

 private:
  void listen() {
    for (std::string line; line != "leave";) {
      if (!std::getline(std::cin, line)) line = "leave";
      if (line == "abort") {
        abort();
        continue;
      }
      const std::scoped_lock lock(mutex_);
      lines_.push_back(line);
      arrived_.notify_one();
    }
  }

  void abort() {
    const std::scoped_lock lock(teamMutex_);
    tell("aborting");
    if (team_) team_.abort();
    tell("aborted");
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::string> lines_;
  std::mutex teamMutex_;
  weft::Team team_;
};

class Worker {
 public:
  Worker(weft::Device device, int name, Orders& orders)
      : options_{.device = device, .maxBlocks = 4},
        name_(name),
        orders_(orders),
        in_(device, kCounts.back() * sizeof(int)),
        out_(device, kCounts.back() * sizeof(int)) {}

  /// Until it is told to leave, or is left out.
  void run() {
    tell("ready");
    try {
      while (obey()) {
        if (team_) stepOrShrink();
      }
    } catch (const weft::CudaError& error) {
      awaitKill(error);
    } catch (const weft::CuError& error) {
      awaitKill(error);
    } catch (const weft::BaseError& error) {
      tell("out", members_, error.what());
    }
    setTeam({}, {});
  }

 private:
  /// If MPS has detached it, the kill follows. It must not leave in good order meanwhile.
  [[noreturn]] void awaitKill(const std::exception& error) const {
    tell("detached", members_, error.what());
    std::this_thread::sleep_for(std::chrono::seconds(20));
    _exit(1);
  }

  static int valueOf(int name, uint64_t step, size_t index) {
    return (name + 1) * static_cast<int>((step * 31 + index) % 1021);
  }

  bool obey() {
    std::istringstream order = orders_.take(!team_ || isStalled_);
    std::string verb;
    order >> verb;
    if (verb == "id") {
      std::string bytes;
      for (const uint8_t byte : weft::TcpBootstrap::createUniqueId()) bytes += std::to_string(byte) + " ";
      tell("id", {}, bytes);
    }
    if (verb == "form" || verb == "join") enter(verb == "form", order);
    // The team may have shrunk since the newcomers were told its size.
    if (size_t size = 0; verb == "grow" && order >> size && size == members_.size()) {
      readId(order), order >> growth_[0] >> growth_[1];
    }
    if (double seconds = 0; verb == "sleep" && order >> seconds) {
      std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    }
    if (verb == "stall" || verb == "resume") isStalled_ = verb == "stall";
    owesReport_ |= verb == "report";
    return verb != "leave";
  }

  void readId(std::istream& order) {
    for (uint8_t& byte : id_.emplace()) {
      int value = 0;
      order >> value;
      byte = static_cast<uint8_t>(value);
    }
  }

  void enter(bool isFounder, std::istream& order) {
    readId(order);
    members_.assign(std::istream_iterator<int>(order), {});
    const auto rank = static_cast<int>(std::ranges::find(members_, name_) - members_.begin());
    const auto size = static_cast<int>(members_.size());
    const weft::UniqueId id = std::exchange(id_, std::nullopt).value_or(weft::UniqueId());
    try {
      if (!isFounder) return setTeam(weft::Team::join(id, rank, size, options_), members_);
      const auto bootstrap = std::make_shared<weft::TcpBootstrap>(rank, size);
      bootstrap->initialize(id, std::stoi(std::getenv("WEFT_TIMEOUT")));
      setTeam(weft::Team(bootstrap, options_), members_);
    } catch (const weft::BaseError& error) {
      tell("refused", members_, error.what());
      throw;
    }
  }

  void setTeam(const weft::Team& team, Names members) {
    orders_.setTeam(team);
    team_ = team;
    members_ = std::move(members);
    step_ = 0;
    owesReport_ = true;
    if (team) tell("team", members_);
  }

  void stepOrShrink() {
    if (isStalled_) return;
    try {
      step();
    } catch (const weft::Error& error) {
      tell("error", members_, error.what());
      id_.reset(), growth_ = {};
      const weft::Team smaller = team_.shrink();
      Names members;
      for (const int rank : smaller.formerRanks()) members.push_back(members_[rank]);
      setTeam(smaller, members);
    }
  }

  /// An all-reduce, whose first two elements spread an order to grow, and then one of two other calls.
  void step() {
    const size_t count = kCounts[step_ % kCounts.size()];
    const auto value = [&](int rank, size_t index) { return valueOf(members_[rank], step_, index); };
    const int size = team_.size();
    std::vector<int> values(count);
    for (size_t index = 0; index < count; ++index) values[index] = valueOf(name_, step_, index);
    std::ranges::copy(growth_, values.begin());
    copy(in_.data(), values.data(), count);

    team_.allReduce(in_.data(), out_.data(), count, weft::DataType::Int32);
    const int weight = std::accumulate(members_.begin(), members_.end(), size - 1);
    const std::vector<int> sums = expect(count, 2, [&](size_t index) { return valueOf(weight, step_, index); });
    if (std::exchange(owesReport_, false)) tell("works", members_);

    const size_t part = count / kMostRanks + 1;
    const int* in = static_cast<const int*>(in_.data()) + 2;
    if (step_ % 2 == 0) {
      team_.allGather(in, out_.data(), part, weft::DataType::Int32);
      expect(part * size, 0, [&](size_t index) { return value(static_cast<int>(index / part), index % part + 2); });
    } else {
      const int before = (team_.rank() + size - 1) % size;
      team_.batch([&] {
        team_.send(in, count - 2, weft::DataType::Int32, (team_.rank() + 1) % size);
        team_.recv(out_.data(), count - 2, weft::DataType::Int32, before);
      });
      expect(count - 2, 0, [&](size_t index) { return value(before, index + 2); });
    }
    ++step_;
    if (sums[1] != 0) grow(sums[0], sums[1]);
  }

  void grow(int firstName, int count) {
    Names members = members_;
    for (int name = firstName; name < firstName + count; ++name) members.push_back(name);
    growth_ = {};
    try {
      setTeam(team_.grow(static_cast<int>(members.size()), std::exchange(id_, std::nullopt)), members);
    } catch (const weft::Error& error) {
      tell("refused", members, error.what());
      owesReport_ = true;
    }
  }

  /// Returns the output. Throws the team's fault; without one, a wrong output is the end.
  template <class Right>
  std::vector<int> expect(size_t count, size_t first, Right right) {
    std::vector<int> values(count);
    copy(values.data(), out_.data(), count);
    if (isOnGpu()) team_.check();  // A call on the CPU throws by itself.
    for (size_t index = first; index < count; ++index) {
      if (values[index] == right(index)) continue;
      tell("wrong", members_, "in step " + std::to_string(step_) + " at element " + std::to_string(index));
      _exit(1);
    }
    return values;
  }

  bool isOnGpu() const { return options_.device.type == weft::DeviceType::GPU; }

  void copy(void* to, const void* from, size_t count) const {
    if (!isOnGpu()) std::memcpy(to, from, count * sizeof(int));
#ifdef WEFT_HAS_GPU
    if (isOnGpu()) WEFT_CUDA_THROW(cudaMemcpy(to, from, count * sizeof(int), cudaMemcpyDefault));
#endif
  }

  const weft::TeamOptions options_;
  const int name_;
  Orders& orders_;
  const weft::Buffer in_;
  const weft::Buffer out_;
  weft::Team team_;
  Names members_;
  uint64_t step_ = 0;
  std::optional<weft::UniqueId> id_;
  std::array<int, 2> growth_{};  ///< The first newcomer's name, and their number.
  bool isStalled_ = false;
  bool owesReport_ = false;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: chaos_worker cpu|gpu NAME");
  // Else the program's end would wait for the thread that reads standard input.
  std::ios::sync_with_stdio(false);
  static Orders& orders = *new Orders;  // Its thread outlives main.
  const bool onGpu = std::string_view(argv[1]) == "gpu";
  Worker({onGpu ? weft::DeviceType::GPU : weft::DeviceType::CPU, 0}, std::stoi(argv[2]), orders).run();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
