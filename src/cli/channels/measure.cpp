#include "cli/channels/measure.hpp"

#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>
#include <weft/memory_channel.hpp>
#include <weft/port_channel.hpp>

#include "cli/channels/worker.hpp"
#include "cli/common/descriptor.hpp"

namespace weft::cli {
namespace {

/// The baseline for TCP: one blocking stream over loopback, from rank 0 to rank 1.
class PlainSocket {
 public:
  /// Both ranks make theirs together.
  explicit PlainSocket(Ranks& ranks)
      : sends_(ranks.rank() == 0), socket_(withTimeout(socket(AF_INET, SOCK_STREAM, 0))) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (sends_) {
      check(bind(socket_.get(), generic, size));
      check(listen(socket_.get(), 1));
      check(getsockname(socket_.get(), generic, &size));
    }
    ranks.share(&address, size);
    if (sends_) {
      socket_ = withTimeout(accept(socket_.get(), nullptr, nullptr));
    } else {
      check(connect(socket_.get(), generic, size));
    }
  }

  /// Rank 0 sends its bytes, and rank 1 receives them.
  void transfer(void* data, size_t bytes) const {
    for (size_t done = 0; done < bytes;) {
      char* rest = static_cast<char*>(data) + done;
      const ssize_t moved = check(sends_ ? send(socket_.get(), rest, bytes - done, MSG_NOSIGNAL)
                                         : recv(socket_.get(), rest, bytes - done, 0));
      if (moved == 0) throw Error("the plain socket was closed", ErrorCode::RemoteError);
      done += moved;
    }
  }

 private:
  static ssize_t check(ssize_t result) {
    if (result < 0) throw SysError("the plain socket failed", errno);
    return result;
  }

  static Descriptor withTimeout(int socket) {
    const timeval limit{30, 0};
    check(socket);
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) setsockopt(socket, SOL_SOCKET, option, &limit, sizeof limit);
    return {socket, "open a socket"};
  }

  const bool sends_;
  Descriptor socket_;
};

using namespace std::chrono_literals;

struct Scale {
  uint64_t bytes;  ///< Of each buffer.
  uint64_t segments;
  const char* segmentsText;
  std::chrono::duration<double> pause;
};

Scale scaleOf(const ChannelOptions& options) {
  if (!options.quick) return {128 << 20, 15'000, "15,000", 1s};
  // InfiniBand runs once for each mode, and perhaps on a NIC that is only software.
  return options.overIb() ? Scale{4 << 20, 500, "500", 20ms} : Scale{128 << 20, 15'000, "15,000", 100ms};
}

double residentMiB() {
  double pages = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return resident * getpagesize() / (1 << 20);
}

double cpuSeconds() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const auto seconds = [](timeval time) { return static_cast<double>(time.tv_sec) + time.tv_usec / 1e6; };
  return seconds(usage.ru_utime) + seconds(usage.ru_stime);
}

double gigabytesPerSecond(uint64_t bytes, double microseconds) {
  return static_cast<double>(bytes) / microseconds / 1e3;
}

class Measurement {
 public:
  Measurement(const ChannelOptions& options, Ranks& ranks, const Placement& placement, const EndpointConfig& config,
              std::function<void(const Figure&)> report)
      : ranks_(ranks),
        report_(std::move(report)),
        quick_(options.quick),
        onOneHost_(placement.hosts == 1),
        first_(ranks.rank() == 0),
        peer_(1 - ranks.rank()),
        scale_(scaleOf(options)),
        config_(config),
        worker_(config.device),
        source_(worker_.device(), scale_.bytes),
        inbox_(worker_.device(), scale_.bytes),
        communicator_(ranks.makeBootstrap()) {}

  void run() {
    worker_.fill(source_, 0);
    worker_.fill(inbox_, 0);
    local_ = communicator_.registerMemory(source_.data(), scale_.bytes, config_.transport);
    exposed_ = communicator_.registerMemory(inbox_.data(), scale_.bytes, config_.transport);
    communicator_.sendMemory(exposed_, peer_);
    remote_ = communicator_.recvMemory(peer_).get();
    if (remote_.data() != nullptr && !worker_.onGpu()) worker_.countWrong({remote_.data(), scale_.bytes, 4096, 4}, 0);
    const double before = residentMiB();  // The buffers' own pages are in by now.
    connection_ = connect();

    if ((Transport::CudaIpc | Transport::SharedMemory).has(config_.transport)) measureMemoryChannels();
    ProxyService proxy;
    const MemoryId dst = proxy.addMemory(remote_);
    const MemoryId src = proxy.addMemory(local_);
    const SemaphoreId semaphore = proxy.buildAndAddSemaphore(communicator_, connection_);
    const PortChannelDeviceHandle port = proxy.portChannel(semaphore, dst, src).deviceHandle();
    proxy.startProxy(true);
    measurePorts(port);
    measureRequests();
    report_({"host_memory", "host memory after the transfers", ranks_.largest(residentMiB() - before), "MiB"});
    measureFurtherConnections();
    measureIdle(port);
    ranks_.largest(0);
  }

 private:
  Connection connect() { return communicator_.connect(config_, peer_).get(); }
  int scaled(int count) const { return quick_ ? count / 20 : count; }
  std::string largePut() const { return "put of " + std::to_string(scale_.bytes >> 20) + " MiB"; }

  /// Microseconds, as a median. Each run sends new data, of which rank 1 then checks `sent`.
  double time(const std::function<void()>& work, const Area& sent = {}) {
    std::vector<double> times(quick_ ? 1 : 6);
    for (double& each : times) {
      if (sent.bytes > 0) worker_.fill(source_, ++seed_, sent.bytes);
      each = ranks_.time([&] {
        work();
        worker_.finish();
      });
      communicator_.check();
      if (const uint64_t wrong = first_ ? 0 : worker_.countWrong(sent, seed_); wrong > 0) {
        throwWrongResult("a transfer", ranks_.rank(), sent.bytes, wrong);
      }
    }
    ranks_.largest(0);
    if (!quick_) times.erase(times.begin());  // The warm-up.
    return median(times);
  }

  Area start(uint64_t bytes) const { return {inbox_.data(), bytes, bytes, bytes}; }

  void measureMemoryChannels() {
    // A word's place in the cache moves a round trip by a tenth, so each figure is a mean over places.
    constexpr int kPlaces = 16;
    constexpr uint64_t kApart = 4096 + 256;
    const int rounds = scaled(2000);
    std::array<double, 4> sums{};
    MemoryChannel channel;
    for (int place = 0; place < kPlaces; ++place) {
      channel = {communicator_.buildSemaphore(connection_, peer_).get(), remote_, local_, inbox_.data()};
      const PingPong pingPong{channel.deviceHandle(), first_, rounds, place * kApart, 0};
      for (const PingPong::Kind kind :
           {PingPong::Signal, PingPong::BareSignal, PingPong::Packet, PingPong::BarePacket}) {
        worker_.clear(inbox_, kPlaces * kApart);
        uint32_t roundsDone = 0;
        sums[kind] +=
            time([&] { worker_.runPingPong(pingPong, kind, std::exchange(roundsDone, roundsDone + rounds)); }) /
            rounds / kPlaces;
      }
    }
    report_({"signal_round_trip", "memory channel: signal round trip", sums[PingPong::Signal], "us", "bare",
             sums[PingPong::BareSignal]});
    report_({"packet_round_trip", "memory channel: packet round trip", sums[PingPong::Packet], "us", "bare",
             sums[PingPong::BarePacket]});

    const auto measurePut = [&](const char* name, const std::string& title, int blocks) {
      const auto speed = [&](bool bare) {
        const auto put = [&] {
          if (first_) worker_.put(channel.deviceHandle(), scale_.bytes, blocks, bare);
        };
        return gigabytesPerSecond(scale_.bytes, time(put, start(scale_.bytes)));
      };
      report_({name, "memory channel: " + largePut() + title, speed(false), "GB/s", "bare", speed(true)});
    };
    if (!worker_.onGpu()) return measurePut("put", "", 1);
    measurePut("put_8_blocks", ", 8 blocks", 8);
    measurePut("put_32_blocks", ", 32 blocks", 32);
  }

  void measurePorts(const PortChannelDeviceHandle& port) {
    const int rounds = scaled(1000);
    const auto roundTrip = [&](uint64_t bytes) {
      return time([&] { worker_.runPingPong(port, first_, rounds, bytes); }, start(bytes)) / rounds;
    };
    report_({"port_round_trip", "port: put of 8 bytes with signal, round trip", roundTrip(8), "us"});
    report_({"port_round_trip_4k", "port: the same with 4 KiB", roundTrip(4096), "us"});

    // The gaps keep neighbours from merging.
    const auto rate = [&](int messages, uint64_t bytes) {
      const Area sent{inbox_.data(), messages * 4 * bytes, 4 * bytes, bytes};
      return messages / time([&] { worker_.stream(port, first_, sent); }, sent);
    };
    report_({"port_rate", "port: puts of 64 bytes", rate(scaled(20'000), 64), "M/s"});
    report_({"port_rate_4k", "port: puts of 4 KiB", rate(scaled(4000), 4096), "M/s"});

    Figure large{"port_put", "port: " + largePut(), 0, "GB/s"};
    large.value = gigabytesPerSecond(
        scale_.bytes, time([&] { worker_.stream(port, first_, start(scale_.bytes)); }, start(scale_.bytes)));
    if (config_.transport == Transport::Ethernet && onOneHost_) {
      large.baselineName = "a plain socket";
      large.baseline = measurePlainSocket();
    }
    report_(large);
  }

  /// From host memory: on the CPU, between the very buffers that Weft uses.
  double measurePlainSocket() {
    const PlainSocket socket(ranks_);
    if (!worker_.onGpu()) {
      const Buffer& own = first_ ? source_ : inbox_;
      return gigabytesPerSecond(scale_.bytes,
                                time([&] { socket.transfer(own.data(), scale_.bytes); }, start(scale_.bytes)));
    }
    const Buffer own(DeviceType::CPU, scale_.bytes);
    return gigabytesPerSecond(scale_.bytes, time([&] { socket.transfer(own.data(), scale_.bytes); }));
  }

  void measureRequests() {
    constexpr uint64_t kEach = 4096;
    std::vector<Segment> segments;
    for (uint64_t at = 0; at < 2 * scale_.segments * kEach; at += 2 * kEach) segments.push_back({at, at, kEach});
    std::ranges::shuffle(segments, std::mt19937(1));
    const auto speed = [&](const std::vector<Segment>& list, const Area& sent) {
      const auto write = [&] {
        if (first_) connection_.write(remote_, local_, list).wait();
      };
      return gigabytesPerSecond(scale_.segments * kEach, time(write, sent));
    };
    report_({"segments", std::string("connection: ") + scale_.segmentsText + " scattered segments of 4 KiB",
             speed(segments, {inbox_.data(), 2 * scale_.segments * kEach, 2 * kEach, kEach}), "GB/s", "one write",
             speed({{0, 0, scale_.segments * kEach}}, start(scale_.segments * kEach))});
  }

  void measureFurtherConnections() {
    constexpr int kMore = 16;
    const double before = residentMiB();
    std::vector<Connection> more;
    for (int index = 0; index < kMore; ++index) {
      more.push_back(connect());
      more.back().write(remote_, local_, {{0, 0, scale_.bytes / 8}}).wait();
    }
    ranks_.largest(0);
    report_({"host_memory_per_connection", "host memory for each further connection",
             ranks_.largest((residentMiB() - before) / kMore), "MiB"});
  }

  void measureIdle(const PortChannelDeviceHandle& port) {
    const std::chrono::duration<double> pause = scale_.pause;
    std::this_thread::sleep_for(pause / 2);
    const double before = cpuSeconds();
    std::this_thread::sleep_for(pause);
    const double share = (cpuSeconds() - before) / pause.count();
    report_({"idle_cpu", "CPU while idle, of a core", ranks_.largest(100 * share), "%"});

    // Rank 1 waits all the while. The time is rank 0's, and includes its launch.
    std::vector<double> times(quick_ ? 1 : 5);
    for (double& each : times) {
      ranks_.largest(0);
      if (first_) std::this_thread::sleep_for(pause);
      const auto begun = std::chrono::steady_clock::now();
      worker_.runPingPong(port, first_, 1, 8);
      worker_.finish();
      each = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - begun).count();
    }
    communicator_.check();
    report_({"idle_round_trip", quick_ ? "port: round trip after a pause" : "port: round trip after 1 s idle",
             ranks_.largest(first_ ? median(times) : 0), "us"});
  }

  Ranks& ranks_;
  const std::function<void(const Figure&)> report_;
  const bool quick_;
  const bool onOneHost_;
  const bool first_;
  const int peer_;
  const Scale scale_;
  const EndpointConfig config_;
  Worker worker_;
  const Buffer source_;
  const Buffer inbox_;
  Communicator communicator_;
  RegisteredMemory local_;
  RegisteredMemory exposed_;
  RegisteredMemory remote_;
  Connection connection_;
  uint32_t seed_ = 0;
};

}  // namespace

void measureChannels(const ChannelOptions& options, Ranks& ranks, const Placement& placement,
                     const EndpointConfig& config, const std::function<void(const Figure&)>& report) {
  Measurement(options, ranks, placement, config, report).run();
}

}  // namespace weft::cli
