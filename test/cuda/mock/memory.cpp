// Device memory is one range of addresses, whose pages are locked while the host runs.
#include <cstdint>
#include <cstring>
#include <map>

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device.hpp"

namespace mock {
namespace {

constexpr std::size_t capacity = std::size_t{16} << 30U;
/// Whole huge pages are quick to lock.
constexpr std::size_t huge_page = std::size_t{2} << 20U;
/// Between two blocks. It is also cudaMalloc's alignment.
constexpr std::size_t gap = 256;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

char* reserve() {
  void* const start = mmap(nullptr, capacity + huge_page, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "cannot reserve addresses");
  madvise(start, capacity, MADV_HUGEPAGE);
  return static_cast<char*>(start) + (0 - reinterpret_cast<std::uintptr_t>(start)) % huge_page;
}

char* const base = reserve();
/// The size of each block, by its offset.
std::map<std::size_t, std::size_t> blocks;
std::size_t in_use = 0;
/// Allocations move along a ring, so that freed memory stays forbidden for a while.
std::size_t next_offset = gap;

std::size_t end_of(const std::pair<const std::size_t, std::size_t>& block) {
  return block.first + round_up(block.second, gap) + gap;
}

void protect(int access) {
  const std::size_t top = blocks.empty() ? 0 : end_of(*blocks.rbegin());
  require(mprotect(base, round_up(top, huge_page), access) == 0, "cannot protect device memory");
}

/// Numbers and padding may look like pointers, so this asks for a mapped page where a 64-bit Linux
/// puts stacks, heaps and programs.
bool points_to_host(char* address) {
  static const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto word = reinterpret_cast<std::uintptr_t>(address);
  unsigned char resident = 0;
  return word >> 45U != 0 && word >> 48U == 0 && !is_on_device(address) &&
         mincore(address - word % page, 1, &resident) == 0;
}

}  // namespace

device_access::device_access() {
  protect(PROT_READ | PROT_WRITE);
}

device_access::~device_access() {
  protect(PROT_NONE);
}

bool is_on_device(const void* address) {
  return address >= base && address < base + capacity;
}

void renew(void* start, std::size_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  std::memset(start, 0xfe, bytes);
}

void forbid(const void* start, std::size_t bytes) {
  ASAN_POISON_MEMORY_REGION(start, bytes);
}

void* allocate(std::size_t bytes) {
  constexpr std::size_t least_ring = std::size_t{32} << 20U;
  if (bytes > capacity) return nullptr;
  std::size_t offset = next_offset > least_ring + 2 * in_use ? gap : next_offset;
  for (auto next = blocks.lower_bound(offset);
       next != blocks.end() && next->first < end_of({offset, bytes}); ++next) {
    offset = end_of(*next);
  }
  if (end_of({offset, bytes}) > capacity) return nullptr;
  next_offset = end_of(*blocks.emplace(offset, bytes).first);
  in_use += bytes;
  const device_access open;
  forbid(base + offset - gap, next_offset - offset + gap);
  renew(base + offset, bytes);
  return base + offset;
}

void deallocate(void* block) {
  const auto freed = blocks.extract(static_cast<std::size_t>(static_cast<char*>(block) - base));
  require(!freed.empty(), "cudaFree was given what cudaMalloc has not");
  forbid(block, freed.mapped());
  in_use -= freed.mapped();
}

std::vector<uint4> as_device_sees(const void* parameters, std::size_t bytes) {
  std::vector<uint4> copy(round_up(bytes, sizeof(uint4)) / sizeof(uint4));
  auto* const start = static_cast<char*>(std::memcpy(copy.data(), parameters, bytes));
  for (std::size_t at = 0; at + sizeof(char*) <= bytes; at += sizeof(char*)) {
    char* address = nullptr;
    std::memcpy(&address, start + at, sizeof address);
    // A pointer that the kernel only carries does no harm. No address has this bit.
    if (points_to_host(address)) start[at + 6] = 0x40;
  }
  return copy;
}

}  // namespace mock
