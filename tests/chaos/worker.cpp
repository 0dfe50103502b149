// A rank that makes checked calls for ever, shrinks its team after each fault, and does as rig.py tells it.
//
// usage: chaos_worker cpu|gpu NAME
//   Names are numbers, and a worker's inputs follow from its name. Orders come on standard input, and events go to
//   standard output as "SECONDS EVENT MEMBERS TEXT", with the members' names in the order of their ranks.

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <deque>
#include <functional>
#include <iostream>
#include <iterator>
#include <mutex>
#include <numeric>
#include <span>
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
/// Enough for an all-reduce to work in the peers' registered memory directly.
constexpr size_t kRegisteredCount = 300'000;

void tell(const char* event, const Names& members = {}, const std::string& text = "") {
  std::string list = "-";
  for (const int name : members) list += "," + std::to_string(name);
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  std::printf("%.6f %s %s %s\n", now.count(), event, list.c_str(), text.c_str());
  static_cast<void>(std::fflush(stdout));
}

[[noreturn]] void tellWrong(const Names& members, const std::string& text) {
  tell("wrong", members, text);
  _exit(1);
}

void freezeAfter(std::chrono::nanoseconds delay) {
  tell("freezing");
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGSTOP;
  timer_t timer{};
  const itimerspec when{{}, {delay.count() / std::nano::den, delay.count() % std::nano::den}};
  const bool isSet = delay.count() > 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
                     timer_settime(timer, 0, &when, nullptr) == 0;
  if (!isSet) kill(getpid(), SIGSTOP);
}

bool isInvalidUsage(const std::function<void()>& call) {
  try {
    call();
  } catch (const weft::Error& error) {
    return error.getErrorCode() == weft::ErrorCode::InvalidUsage;
  }
  return false;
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

  /// The child can then use `setTeam`, whatever the other thread was doing.
  pid_t forkProcess() {
    const std::scoped_lock lock(teamMutex_);
    return fork();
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
  /// Memory that was registered with a team that has failed, and what it must hold from then on.
  struct Retired {
    weft::Buffer memory;
    std::vector<int> values;
  };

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
    if (std::string role; verb == "fork" && order >> role) forkChild(role);
    if (verb == "freeze") order >> freezingPoint_.emplace();
    if (verb == "report" || verb == "leave") checkRetired();
    owesReport_ |= verb == "report";
    return verb != "leave";
  }

  /// The child calls and drops the team, or just exits, or stays until the job ends.
  void forkChild(const std::string& role) {
    const pid_t child = orders_.forkProcess();
    if (child == 0) {
      close(STDOUT_FILENO);  // Its end is how the rig sees the parent's.
      if (role == "stay") {
        pollfd orders{STDIN_FILENO, 0, 0};
        poll(&orders, 1, -1);
        _exit(0);
      }
      if (role == "call") {
        if (team_ && !areCallsRefused()) _exit(1);
        setTeam({}, {});
      }
      std::exit(0);
    }
    int status = 0;
    if (child < 0 || (role != "stay" && (waitpid(child, &status, 0) != child || status != 0))) {
      tellWrong(members_, "a forked child that was to " + role + " ended with wait status " + std::to_string(status));
    }
    tell("forked", {}, role);
  }

  bool areCallsRefused() {
    constexpr auto kType = weft::DataType::Int32;
    return isInvalidUsage([&] { team_.allReduce(in_.data(), out_.data(), kCounts[1], kType); }) &&
           isInvalidUsage([&] { team_.send(in_.data(), 1, kType, (team_.rank() + 1) % team_.size()); }) &&
           isInvalidUsage([&] { team_.barrier(); }) && isInvalidUsage([&] { team_.shrink(); });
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
    weft::setJobRank(name_);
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
    registration_.reset();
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
      retireRegistered();
      const weft::Team smaller = team_.shrink();
      Names members;
      for (const int rank : smaller.formerRanks()) members.push_back(members_[rank]);
      setTeam(smaller, members);
    }
  }

  /// An all-reduce, whose first two elements spread an order to grow, and then one of two other calls.
  /// Some steps end with an all-reduce on registered memory.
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
    const std::vector<int> sums =
        expect(out_.data(), count, 2, [&](size_t index) { return valueOf(weight, step_, index); });
    if (std::exchange(owesReport_, false)) tell("works", members_);

    const size_t part = count / kMostRanks + 1;
    const int* in = static_cast<const int*>(in_.data()) + 2;
    if (step_ % 2 == 0) {
      team_.allGather(in, out_.data(), part, weft::DataType::Int32);
      expect(out_.data(), part * size, 0,
             [&](size_t index) { return value(static_cast<int>(index / part), index % part + 2); });
    } else {
      const int before = (team_.rank() + size - 1) % size;
      team_.batch([&] {
        team_.send(in, count - 2, weft::DataType::Int32, (team_.rank() + 1) % size);
        team_.recv(out_.data(), count - 2, weft::DataType::Int32, before);
      });
      expect(out_.data(), count - 2, 0, [&](size_t index) { return value(before, index + 2); });
    }
    if (step_ % kCounts.size() == 3) sumRegistered(weight);
    ++step_;
    if (sums[1] != 0) grow(sums[0], sums[1]);
  }

  /// Every other one is in place.
  void sumRegistered(int weight) {
    if (!registered_) registered_.emplace(options_.device, 2 * kRegisteredCount * sizeof(int));
    if (!registration_) registration_ = team_.registerBuffer(registered_->data(), registered_->size());
    std::vector<int> values(kRegisteredCount);
    for (size_t index = 0; index < values.size(); ++index) values[index] = valueOf(name_, step_, index);
    int* in = static_cast<int*>(registered_->data());
    copy(in, values.data(), values.size());
    const size_t offset = step_ % 2 * kRegisteredCount;

    if (freezingPoint_ && quickestSum_) {
      freezeAfter(std::chrono::duration_cast<std::chrono::nanoseconds>(*quickestSum_ * *freezingPoint_));
      freezingPoint_.reset();
    }
    const auto start = std::chrono::steady_clock::now();
    failedOutput_ = offset;
    team_.allReduce(in, in + offset, kRegisteredCount, weft::DataType::Int32);
    failedOutput_.reset();
    const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
    quickestSum_ = std::min(quickestSum_.value_or(took), took);
    expect(in + offset, kRegisteredCount, 0, [&](size_t index) { return valueOf(weight, step_, index); });
  }

  /// After a fault the memory is the program's again. Half of the workers leave it poisoned, and half put it to new
  /// use.
  void retireRegistered() {
    if (!registered_) return;
    std::vector<int> values(2 * kRegisteredCount);
    copy(values.data(), registered_->data(), values.size());
    if (const std::optional<size_t> offset = std::exchange(failedOutput_, std::nullopt)) {
      const auto output = std::span(values).subspan(*offset, kRegisteredCount);
      if (std::ranges::count(output, -1) != std::ssize(output)) tellWrong(members_, "a failed output is not all ones");
    }
    if (name_ % 2 == 1) {
      std::iota(values.begin(), values.end(), 0);
      copy(registered_->data(), values.data(), values.size());
    }
    retired_.push_back({*std::exchange(registered_, std::nullopt), std::move(values)});
  }

  void checkRetired() const {
    std::vector<int> values(2 * kRegisteredCount);
    for (const Retired& each : retired_) {
      copy(values.data(), each.memory.data(), values.size());
      if (values != each.values) tellWrong(members_, "registered memory has changed after its team's fault");
    }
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
  std::vector<int> expect(const void* out, size_t count, size_t first, Right right) {
    std::vector<int> values(count);
    copy(values.data(), out, count);
    if (isOnGpu()) team_.check();  // A call on the CPU throws by itself.
    for (size_t index = first; index < count; ++index) {
      if (values[index] == right(index)) continue;
      tellWrong(members_, "in step " + std::to_string(step_) + " at element " + std::to_string(index));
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
  std::optional<weft::Buffer> registered_;
  std::vector<Retired> retired_;
  weft::Team team_;
  std::optional<weft::TeamBuffer> registration_;
  std::optional<size_t> failedOutput_;  ///< Where in the registered memory the output of a call that threw begins.
  std::optional<std::chrono::nanoseconds> quickestSum_;
  std::optional<double> freezingPoint_;  ///< How far into its next all-reduce on registered memory it is to freeze.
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
