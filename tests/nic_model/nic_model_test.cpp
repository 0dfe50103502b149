#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <numeric>

#include "gdr_model.hpp"
#include "rig.hpp"

namespace nic_model::test {
namespace {

constexpr auto kWrite = IBV_WR_RDMA_WRITE, kRead = IBV_WR_RDMA_READ, kAdd = IBV_WR_ATOMIC_FETCH_AND_ADD;
constexpr Kind kSenders[] = {Kind::Host, Kind::Direct, Kind::Initiator};

/// The model reads its settings once, so each case has a process of its own. `message` is that of an expected abort.
void inProcess(const char* settings, const std::function<void()>& body, const char* message = nullptr) {
  const auto run = [&] {
    setenv("NIC_MODEL", settings, 1);
    body();
    std::_Exit(testing::Test::HasFailure());
  };
  if (message) {
    EXPECT_DEATH(run(), std::string("nic model: .*") + message);
    return;
  }
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) run();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << settings;
}

void useEveryOperation(End& end) {
  constexpr size_t kHalf = kWords / 2;
  std::iota(end.words.begin(), end.words.begin() + kHalf, 100);
  EXPECT_EQ(end.run(kWrite, 0, 0, kHalf * 8 - 3), 0);
  end.post(kWrite, 50, 1, 8, IBV_SEND_INLINE);
  end.post(IBV_WR_ATOMIC_CMP_AND_SWP, kWords - 1, kHalf, 8, 0, 40);
  EXPECT_EQ(end.run(kAdd, kWords - 1, kHalf, 8, 2), 0);
  EXPECT_EQ(end.words.back(), 40U);
  EXPECT_EQ(end.run(kRead, kHalf, 1, kHalf * 8), 0);
  EXPECT_EQ(end.words[kHalf], 150U);
  EXPECT_TRUE(std::equal(&end.words[2], &end.words[kHalf], &end.words[kHalf + 1]));
  EXPECT_EQ(end.words.back(), 42U);
}

TEST(NicModel, MovesDataWithinAProcess) {
  for (const char* settings : {"", "link=roce,seed=1"})
    inProcess(settings, [] {
      for (const Kind kind : kSenders) {
        Pair pair(kind);
        useEveryOperation(pair.from);
      }
    });
}

TEST(NicModel, MovesDataBetweenProcessesUntilOneDies) {
  for (const char* settings : {"retry_ms=5,link=roce", "retry_ms=5,seed=2"})
    for (const Kind kind : kSenders)
      inProcess(settings, [&] {
        int wire[2];
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, wire);
        const pid_t peer = fork();
        if (peer == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
        End end(peer ? kind : peerOf(kind));
        const auto exchange = [&](Card card) {
          EXPECT_GT(write(wire[!peer], &card, sizeof card), 0);
          EXPECT_GT(read(wire[!peer], &card, sizeof card), 0);
          return card;
        };
        end.connect(exchange(end.card()));
        exchange({});
        if (peer == 0) pause();
        useEveryOperation(end);
        kill(peer, SIGKILL);
        waitpid(peer, nullptr, 0);
        const bool host = kind == Kind::Host;
        EXPECT_EQ(end.run(kWrite, 0, 0, 8), host ? +IBV_WC_RETRY_EXC_ERR : +MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
        EXPECT_EQ(end.run(kWrite, 0, 0, 8), host ? +IBV_WC_WR_FLUSH_ERR : +MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
      });
}

TEST(NicModel, AnImmediateRaisesAnEventEvenAfterAChildHasComeAndGone) {
  inProcess("", [] {
    Pair pair;
    ibv_recv_wr receive{.wr_id = 9}, *refused = nullptr;
    ibv_post_recv(pair.to.qp, &receive, &refused);
    ibv_req_notify_cq(pair.to.cq, 0);
    const pid_t child = fork();
    if (child == 0) std::_Exit(MODEL(ibv_destroy_qp)(pair.to.qp));
    waitpid(child, nullptr, 0);
    EXPECT_EQ(pair.from.run(IBV_WR_RDMA_WRITE_WITH_IMM, 0, 0, 0, 77), 0);
    ibv_cq* cq = nullptr;
    void* owner = nullptr;
    fcntl(pair.to.channel->fd, F_SETFL, O_NONBLOCK);
    EXPECT_EQ(MODEL(ibv_get_cq_event)(pair.to.channel, &cq, &owner), 0);
    EXPECT_EQ(MODEL(ibv_get_cq_event)(pair.to.channel, &cq, &owner), -1);
    MODEL(ibv_ack_cq_events)(cq, 1);
    EXPECT_TRUE(pair.to.complete() == 0 && pair.to.wc.wr_id == 9 && pair.to.wc.imm_data == 77 && owner == &pair.to);
  });
}

TEST(NicModel, DirectQueuesWrapAround) {
  inProcess("", [] {
    Pair pair(Kind::Initiator, 1024);
    for (int i = 1; i <= 36'000; ++i) {
      pair.from.post(kAdd, 0, 0, 8, i % 1000 ? 0 : IBV_SEND_SIGNALED, 1);
      if (i % 1000) continue;
      ASSERT_EQ(pair.from.complete(), 0);
      ASSERT_EQ(pair.from.completedEntry, pair.from.lastEntry);
    }
    EXPECT_EQ(pair.to.load(0), 36'000U);
    Pair small(Kind::Direct, 2);
    for (int i = 0; i < 7; ++i) ASSERT_EQ(small.from.run(kWrite, 0, 0, 8), 0);
  });
}

TEST(NicModel, GivesTheErrorCompletionsOfHardware) {
  inProcess("max_message=4096,retry_ms=1", [] {
    const auto statusAfter = [](Kind kind, const std::function<void(Pair&)>& poison, ibv_wr_opcode opcode = kWrite,
                                uint32_t bytes = 8) {
      Pair pair(kind);
      poison(pair);
      pair.from.post(opcode, 0, 0, bytes, 0);
      pair.from.post(kAdd, 1, 1, 8, 0, 1);
      const int status = pair.from.complete();
      EXPECT_EQ(pair.from.complete(), kind == Kind::Host ? +IBV_WC_WR_FLUSH_ERR : +MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
      EXPECT_EQ(pair.to.load(1), 0U);
      return status;
    };
    const Kind host = Kind::Host;
    EXPECT_EQ(statusAfter(host, [](Pair& p) { p.from.peer.rkey = p.to.mr->lkey; }), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair& p) { p.from.peer = p.from.card(); }), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair& p) { p.from.peer.iova -= 1; }), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair& p) { p.from.peer.iova += kWords * 8 - 7; }), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair& p) { p.from.peer.iova += 4; }, kAdd), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair& p) { MODEL(ibv_dereg_mr)(std::exchange(p.to.mr, nullptr)); }),
              IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair& p) { p.to.modify({.qp_state = IBV_QPS_ERR, .path_mtu = IBV_MTU_256}, 0); }),
              IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair&) {}, kWrite, 4097), IBV_WC_LOC_LEN_ERR);
    EXPECT_EQ(statusAfter(host, [](Pair&) { MODEL(nic_model_fail)(0, IBV_WC_REM_OP_ERR); }), IBV_WC_REM_OP_ERR);
    EXPECT_EQ(statusAfter(Kind::Direct, [](Pair& p) { p.from.corruptByte = 36, p.from.corruptBits = 0x80; }),
              MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
    EXPECT_EQ(statusAfter(Kind::Initiator, [](Pair& p) { ++p.from.dcKey; }), MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
  });
}

TEST(NicModel, ReturnsTheErrnosOfTheRealCalls) {
  inProcess("memlock=3200000", [] {
    Pair pair(Kind::Host, 4);
    End& end = pair.from;
    const auto errorOf = [&](void* address, size_t length, unsigned access) {
      ibv_mr* mr = MODEL(ibv_reg_mr_iova2)(end.pd, address, length, reinterpret_cast<uintptr_t>(address), access);
      return mr ? MODEL(ibv_dereg_mr)(mr) : errno;
    };
    void* readOnly = mmap(nullptr, 2 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_EQ(errorOf(readOnly, 8, IBV_ACCESS_REMOTE_READ), 0);
    EXPECT_EQ(errorOf(readOnly, 8, kAllAccess), EFAULT);
    EXPECT_EQ(errorOf(readOnly, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    EXPECT_EQ(errorOf(readOnly, 2 << 20, 0), ENOMEM);
    EXPECT_EQ(errorOf(nullptr, 8, 0), EFAULT);
    ibv_qp_attr to{.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024};
    EXPECT_EQ(MODEL(ibv_modify_qp)(End().qp, &to, IBV_QP_STATE | IBV_QP_PATH_MTU), EINVAL);
    ibv_qp_init_attr tooDeep{nullptr, end.cq, end.cq, nullptr, {8193, 0, 1, 0, 0}, IBV_QPT_RC, 0};
    EXPECT_EQ(MODEL(ibv_create_qp)(end.pd, &tooDeep), nullptr);
    EXPECT_EQ(MODEL(ibv_destroy_cq)(end.cq), EBUSY);
    EXPECT_EQ(end.post(kWrite, 0, 0, 61, IBV_SEND_INLINE), ENOMEM);
    for (int i = 0; i < 5; ++i) EXPECT_EQ(end.post(kWrite, 0, 0, 8, 0), i < 4 ? 0 : ENOMEM);
    NicModelCounters counters{};
    MODEL(nic_model_counters)(&counters);
    EXPECT_TRUE(counters.writes == 4 && counters.mostOutstanding == 4 && counters.bytesByNic[0] == 32 &&
                counters.liveQps == 2 && counters.latestHostQp.maxSendWr == 64);
  });
}

TEST(NicModel, AbortsOnAWrongField) {
  const struct {
    uint8_t byte, bits;
    const char* message;
  } flips[] = {{0, 1, "reserved bits"},
               {2, 1, "wrong index"},
               {3, 0x40, "unknown opcode"},
               {6, 1, "wrong qpn"},
               {7, 1, "ds"},
               {9, 1, "reserved bits"},
               {11, 0x40, "reserved bits"},
               {24, 0x80, "extension"},
               {33, 1, "address vector"},
               {79, 1, "remote address"}};
  for (const auto& flip : flips) {
    const auto body = [&] {
      Pair pair(Kind::Initiator);
      pair.from.corruptByte = flip.byte;
      pair.from.corruptBits = flip.bits;
      pair.from.run(kWrite, 0, 0, 8);
    };
    inProcess("", body, flip.message);
  }
}

TEST(NicModel, AbortsOnMisuse) {
  const auto aborts = [](Kind kind, const char* message, const std::function<void(End&)>& misuse) {
    const auto body = [&] {
      Pair pair(kind, 4);
      misuse(pair.from);
      waitUntil([] { return false; });
    };
    inProcess("", body, message);
  };
  aborts(Kind::Direct, "beyond the last completion", [](End& end) {
    MODEL(nic_model_pause)(1);
    for (int i = 0; i < 5; ++i) end.post(kWrite, 0, 0, 8, 0);
    MODEL(nic_model_pause)(0);
  });
  aborts(Kind::Direct, "not the start of an entry", [](End& end) {
    end.run(kWrite, 0, 0, 8);
    end.doorbell += 1 << 16;
    end.ring();
  });
  aborts(Kind::Direct, "overwritten", [](End& end) {
    end.post(kWrite, 0, 0, 8, 0);
    NicModelCounters counters{};
    waitUntil([&] { return MODEL(nic_model_counters)(&counters), counters.directEntries == 1; });
    end.block(0)[20] ^= 1;
    end.run(kWrite, 0, 0, 8);
  });
  aborts(Kind::Host, "no receive", [](End& end) { end.post(IBV_WR_RDMA_WRITE_WITH_IMM, 0, 0, 0, 0); });
  aborts(Kind::Host, "before RTS", [](End&) { End().post(kWrite, 0, 0, 8, 0); });
  aborts(Kind::Host, "was closed", [](End& end) { MODEL(ibv_close_device)(end.context); });
  aborts(Kind::Host, "PSN", [](End&) {
    End end;
    end.connect(end.card(), 6);
    end.run(kWrite, 0, 0, 8);
  });
  inProcess("colour=red", [] { End(); }, "unknown key");
}

/// How often, in 200 tries, a write of 1 takes effect before a read of the same word that was posted ahead of it.
int overtakings(unsigned flags) {
  Pair pair;
  int count = 0;
  pair.from.words[0] = 1;
  for (size_t word = 1; word <= 200; ++word) {
    MODEL(nic_model_pause)(1);
    pair.from.post(kRead, word, word, 8, 0);
    pair.from.post(kWrite, 0, word, 8, flags);
    pair.from.post(kAdd, kWords - 1, word, 8, IBV_SEND_SIGNALED | flags, 0);
    MODEL(nic_model_pause)(0);
    EXPECT_TRUE(pair.from.complete() == 0 && pair.from.words.back() == 1) << "an atomic overtook a write";
    count += pair.from.words[word] == 1;
  }
  return count;
}

TEST(NicModel, OnlyASeedReordersAndAFenceStopsIt) {
  inProcess("", [] { EXPECT_EQ(overtakings(0), 0); });
  inProcess("seed=3", [] { EXPECT_GT(overtakings(0), 10); });
  inProcess("seed=3", [] { EXPECT_EQ(overtakings(IBV_SEND_FENCE), 0); });
}

TEST(NicModel, WithASeedAFlagMayShowBeforeItsData) {
  inProcess("seed=4", [] {
    Pair pair;
    bool early = false;
    for (uint64_t round = 1; round < 5000 && !early; ++round) {
      pair.from.words[0] = round;
      pair.from.post(kWrite, 0, 0, 8, IBV_SEND_INLINE);
      pair.from.post(kWrite, 0, 1, 8, IBV_SEND_INLINE | IBV_SEND_SIGNALED);
      waitUntil([&] { return pair.to.load(1) == round; });
      early = pair.to.load(0) != round;
      EXPECT_TRUE(pair.from.complete() == 0 && pair.to.load(0) == round);
    }
    EXPECT_TRUE(early);
  });
}

TEST(NicModel, WithASeedOnlyACompletionOrdersRequestsForTheSameBytes) {
  inProcess("seed=5", [] {
    Pair pair;
    std::iota(pair.from.words.begin(), pair.from.words.begin() + 2, 1);
    std::iota(pair.to.words.begin(), pair.to.words.begin() + 2, 1);
    int olderWrites = 0, staleReads = 0, olderReads = 0;
    for (size_t word = 2; word < 400; word += 2) {
      MODEL(nic_model_pause)(1);
      pair.from.post(kWrite, 0, word, 8, 0);
      pair.from.post(kWrite, 1, word, 8, 0);
      pair.from.post(kRead, word, word, 8, 0);
      pair.from.post(kRead, word + 1, 0, 8, 0);
      pair.from.post(kRead, word + 1, 1, 8, IBV_SEND_SIGNALED);
      MODEL(nic_model_pause)(0);
      ASSERT_EQ(pair.from.complete(), 0);
      olderWrites += pair.to.load(word) == 1;
      staleReads += pair.from.words[word] == 0;
      olderReads += pair.from.words[word + 1] == 1;
    }
    EXPECT_TRUE(olderWrites > 10 && staleReads > 10 && olderReads > 10);
  });
}

NicModelCounters count() {
  NicModelCounters counters{};
  MODEL(nic_model_counters)(&counters);
  return counters;
}

TEST(NicModel, AFenceAndTheLimitOnAtomicsEachCostARoundTrip) {
  inProcess("", [] {
    const auto roundTripsOf = [](int atomics, unsigned flags) {
      Pair pair;
      const uint64_t before = count().roundTrips;
      MODEL(nic_model_pause)(1);
      for (int left = atomics; left > 0; --left)
        pair.from.post(kAdd, 0, 0, 8, flags | (left == 1 ? IBV_SEND_SIGNALED : 0));
      MODEL(nic_model_pause)(0);
      EXPECT_EQ(pair.from.complete(), 0);
      return count().roundTrips - before;
    };
    EXPECT_EQ(roundTripsOf(16, 0), 1U);
    EXPECT_EQ(roundTripsOf(17, 0), 2U);
    EXPECT_EQ(roundTripsOf(5, IBV_SEND_FENCE), 5U);
  });
}

TEST(NicModel, NoPacketCrossesRailsOrPassesBetweenLimitedMembers) {
  for (const char* settings : {"retry_ms=1,link=roce,rails=2", "retry_ms=1,pkeys=7fff"})
    inProcess(settings, [] { EXPECT_EQ(Pair().from.run(kWrite, 0, 0, 8), IBV_WC_RETRY_EXC_ERR); });
}

TEST(GdrModel, CopiesThroughAMappingThatCannotBeTouched) {
  void* library = load("libgdr_model.so");
  ASSERT_EQ(dlopen("libgdrapi.so.2", RTLD_NOW), library);
  const auto call = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
  };
  constexpr size_t kBytes = 64 << 10;
  auto* words = static_cast<uint64_t*>(std::aligned_alloc(kBytes, kBytes));
  void* session = reinterpret_cast<void* (*)()>(dlsym(library, "gdr_open"))();
  const auto address = reinterpret_cast<unsigned long>(words);
  GdrHandle handle{};
  void* mapping = nullptr;
  const auto store = [&](size_t index, const uint64_t value) {
    void* to = static_cast<uint64_t*>(mapping) + index;
    call("gdr_copy_to_mapping", handle, to, static_cast<const void*>(&value), sizeof value);
  };
  EXPECT_DEATH(call("gdr_pin_buffer", session, address + 8, kBytes, 0UL, 0U, &handle), "64 KiB");
  call("gdr_pin_buffer", session, address, kBytes, 0UL, 0U, &handle);
  call("gdr_map", session, handle, &mapping, kBytes);
  store(3, 5);
  EXPECT_EQ(words[3], 5U);
  EXPECT_DEATH(store(kBytes / 8, 5), "outside");
  call("gdr_unmap", session, handle, mapping, kBytes);
  call("gdr_unpin_buffer", session, handle);
  call("gdr_close", session);
  std::free(words);
}

}  // namespace
}  // namespace nic_model::test
