// How long two ranks take to their first all-reduce, after strangers have connected to the rendezvous on loopback and
// said nothing, or nonsense. They come just before, or so long before that the kernel has passed them all on, or just
// so long that it does that during the start. Each figure is the median of nine starts.
//
// usage: bench_strangers

#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <weft/team.hpp>

namespace {

using Clock = std::chrono::steady_clock;

bool reducesRight(int rank, const sockaddr_in& address) {
  const auto bootstrap = std::make_shared<weft::TcpBootstrap>(rank, 2);
  bootstrap->initialize("127.0.0.1:" + std::to_string(ntohs(address.sin_port)), 20);
  int sum = 1;
  weft::Team(bootstrap, {weft::DeviceType::CPU}).allReduce(&sum, &sum, 1, weft::DataType::Int32);
  return sum == 2;
}

/// A socket that keeps a port from others, except from rank 0, which asks to reuse it.
int reservePort(sockaddr_in& address) {
  const int holder = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  socklen_t size = sizeof address;
  address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  if (bind(holder, reinterpret_cast<sockaddr*>(&address), size) != 0) std::abort();
  getsockname(holder, reinterpret_cast<sockaddr*>(&address), &size);
  setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return holder;
}

/// Waits until rank 0 listens.
int connectTo(const sockaddr_in& address) {
  for (int tries = 0; tries < 10'000; ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const int stranger = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(stranger, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return stranger;
    close(stranger);
  }
  std::abort();
}

struct Crowd {
  int strangers;
  int bytesSaid;
  int millisecondsBefore;
};

constexpr std::array<Crowd, 6> kCrowds{
    {{0, 0, 0}, {1000, 0, 0}, {1000, 1, 0}, {1000, 100, 0}, {1000, 0, 1020}, {1000, 0, 1300}}};

double millisecondsToStart(const Crowd& crowd, rlim_t descriptors) {
  sockaddr_in address{};
  std::vector<int> sockets{reservePort(address)};
  if (fork() == 0) {
    const rlimit limit{descriptors, descriptors};
    std::exit(setrlimit(RLIMIT_NOFILE, &limit) == 0 && reducesRight(0, address) ? 0 : 1);
  }
  close(connectTo(address));
  const std::array<char, 100> nonsense{};
  for (int count = 0; count < crowd.strangers; ++count) {
    sockets.push_back(connectTo(address));
    send(sockets.back(), nonsense.data(), crowd.bytesSaid, MSG_NOSIGNAL);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(crowd.millisecondsBefore));
  const Clock::time_point start = Clock::now();
  const bool isRight = reducesRight(1, address);
  const std::chrono::duration<double, std::milli> taken = Clock::now() - start;
  if (int state = 0; wait(&state) < 0 || state != 0 || !isRight) std::exit(1);
  for (const int each : sockets) close(each);
  return taken.count();
}

}  // namespace

int main() {
  setenv("WEFT_SOCKET_IFNAME", "=lo", 1);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const rlimit ample{8192, 8192};
  if (setrlimit(RLIMIT_NOFILE, &ample) != 0) return std::perror("it needs 8,192 descriptors"), 2;
  for (const rlim_t descriptors : {ample.rlim_max, rlim_t{1024}}) {
    for (const Crowd& crowd : kCrowds) {
      std::array<double, 9> times{};
      for (double& time : times) time = millisecondsToStart(crowd, descriptors);
      std::ranges::sort(times);
      std::printf("%4lu descriptors, %4d strangers who said %3d bytes %4d ms before: %5.1f ms\n", descriptors,
                  crowd.strangers, crowd.bytesSaid, crowd.millisecondsBefore, times[times.size() / 2]);
    }
  }
}
