// Our bytes beside those of rdma-core's own setters and structures, so that the model and the product cannot share a
// mistake.

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>

#include <random>

#include "transport/ib/device_queue.hpp"

namespace weft::test {
namespace {

using detail::NicEntry;
using detail::NicOpcode;

struct alignas(64) TwoBlocks {
  bool operator==(const TwoBlocks&) const = default;

  std::array<uint8_t, 2 * MLX5_SEND_WQE_BB> bytes{};
};

struct Placing {
  uint32_t block;
  uint32_t pair;
  const mlx5_wqe_av* route;
  bool completes;
  bool fenced;
};

TwoBlocks reference(const NicEntry& entry, uint8_t opcode, bool inlined, const Placing& placing) {
  TwoBlocks blocks;
  uint8_t* next = blocks.bytes.data() + sizeof(mlx5_wqe_ctrl_seg);
  const auto append = [&](const auto& segment) {
    next = std::copy_n(reinterpret_cast<const uint8_t*>(&segment), sizeof segment, next);
  };
  if (placing.route != nullptr) append(mlx5_wqe_datagram_seg{*placing.route});
  append(mlx5_wqe_raddr_seg{htobe64(entry.remote), htobe32(entry.remoteKey), 0});
  if (opcode == MLX5_OPCODE_ATOMIC_FA || opcode == MLX5_OPCODE_ATOMIC_CS) {
    append(mlx5_wqe_atomic_seg{htobe64(entry.value), htobe64(entry.expected)});
  }
  if (inlined) {
    append(mlx5_wqe_inl_data_seg{htobe32(entry.bytes | MLX5_INLINE_SEG)});
    next = std::copy_n(entry.readable, entry.bytes, next);
  } else {
    mlx5_wqe_data_seg data{};
    mlx5dv_set_data_seg(&data, entry.bytes, entry.localKey, entry.local);
    append(data);
  }
  const uint8_t flags =
      (placing.completes ? +MLX5_WQE_CTRL_CQ_UPDATE : 0) | (placing.fenced ? +MLX5_WQE_CTRL_FENCE : 0);
  mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(blocks.bytes.data()), placing.block, opcode, 0, placing.pair,
                      flags, (next - blocks.bytes.data() + 15) / 16, 0, 0);
  return blocks;
}

TEST(NicEntries, HaveTheBytesOfRdmaCoresSetters) {
  constexpr std::array<std::pair<NicOpcode, uint8_t>, 4> kOpcodes{{{NicOpcode::Write, MLX5_OPCODE_RDMA_WRITE},
                                                                   {NicOpcode::Read, MLX5_OPCODE_RDMA_READ},
                                                                   {NicOpcode::FetchAdd, MLX5_OPCODE_ATOMIC_FA},
                                                                   {NicOpcode::CompareSwap, MLX5_OPCODE_ATOMIC_CS}}};
  std::mt19937_64 random(1);
  const auto word = [&] { return static_cast<uint32_t>(random()); };
  for (uint32_t round = 0; round < 20'000; ++round) {
    const auto [ours, theirs] = kOpcodes[random() % kOpcodes.size()];
    std::array<uint64_t, 8> data{};
    std::ranges::generate(data, std::ref(random));
    const bool isAtomic = ours == NicOpcode::FetchAdd || ours == NicOpcode::CompareSwap;
    const bool isReadable = ours == NicOpcode::Write && random() % 4 != 0;
    const uint32_t bytes = isAtomic ? 8 : 1 + word() % (random() % 2 == 0 ? 50 : 1U << 30U);
    const char* readable = isReadable ? reinterpret_cast<char*>(data.data()) + random() % 8 : nullptr;
    const NicEntry entry{ours, bytes, random(), random(), word(), word(), readable, random(), random()};

    const auto route =
        std::bit_cast<mlx5_wqe_av>(std::array{random(), random(), random(), random(), random(), random()});
    const Placing placing{word(), word() >> 8U, random() % 2 == 0 ? &route : nullptr, random() % 2 == 0,
                          random() % 2 == 0};
    const size_t room =
        placing.route != nullptr ? 2 * size_t{MLX5_SEND_WQE_BB} - sizeof route : size_t{MLX5_SEND_WQE_BB};
    const size_t head = sizeof(mlx5_wqe_ctrl_seg) + sizeof(mlx5_wqe_raddr_seg) + sizeof(mlx5_wqe_inl_data_seg);

    TwoBlocks written;
    const auto ourRoute = std::bit_cast<detail::NicRoute>(route);
    const uint64_t doorbell =
        entry.write(reinterpret_cast<detail::NicSegment*>(written.bytes.data()), placing.block, placing.pair,
                    placing.route != nullptr ? &ourRoute : nullptr,
                    (placing.completes ? NicEntry::kCompletes : 0) | (placing.fenced ? NicEntry::kFenced : 0));
    ASSERT_EQ(written.bytes, reference(entry, theirs, isReadable && head + bytes <= room, placing).bytes) << round;
    ASSERT_EQ(std::memcmp(&doorbell, written.bytes.data(), sizeof doorbell), 0);
    ASSERT_EQ(NicEntry::blockOf(doorbell), static_cast<uint16_t>(placing.block));
  }
}

detail::NicCompletion completionOf(uint8_t opcode, uint32_t lap, uint16_t block, uint8_t syndrome = 0) {
  mlx5_err_cqe entry{};
  entry.s_wqe_opcode_qpn = UINT32_MAX;
  entry.signature = UINT8_MAX;
  entry.syndrome = syndrome;
  entry.vendor_err_synd = 0x81;
  entry.wqe_counter = htobe16(block);
  entry.op_own = opcode << 4U | lap % 2;
  auto asAny = std::bit_cast<mlx5_cqe64>(entry);
  EXPECT_EQ(mlx5dv_get_cqe_opcode(&asAny), opcode);
  EXPECT_EQ(mlx5dv_get_cqe_owner(&asAny), lap % 2);
  return std::bit_cast<detail::NicCompletion>(entry);
}

TEST(NicCompletions, AreReadAsRdmaCoreWritesThemOverJunkAndLaps) {
  std::array<detail::NicCompletion, 16> entries{};
  std::memset(entries.data(), 0x01, sizeof entries);
  const detail::ib::Completions completions(entries);
  EXPECT_FALSE(completions.newest());
  EXPECT_EQ(mlx5dv_get_cqe_opcode(reinterpret_cast<mlx5_cqe64*>(&entries[5])), MLX5_CQE_INVALID);

  uint32_t count = 0;
  const auto complete = [&](uint8_t opcode, uint8_t syndrome) {
    const auto block = static_cast<uint16_t>(65'000 + 37 * count);
    entries[count % entries.size()] = completionOf(opcode, count / entries.size(), block, syndrome);
    ++count;
    EXPECT_EQ(completions.newest()->block(), block);
    EXPECT_EQ(completions.newest()->isSuccess(), opcode == MLX5_CQE_REQ);
    return block;
  };
  while (count < 46) complete(MLX5_CQE_REQ, 0);
  const uint16_t culprit = complete(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
  while (count < 52) complete(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
  EXPECT_EQ(completions.firstFailure().block, culprit);
  EXPECT_EQ(completions.firstFailure().failure.status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(completions.firstFailure().failure.vendorCode, 0x81U);
}

}  // namespace
}  // namespace weft::test
