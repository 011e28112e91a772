// An MPI communicator as a collective. Needs MPI.
#pragma once

#include <climits>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include <mpi.h>

#include <calibrant/ranks/across.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Pass it to `across`.
class mpi_ranks {
 public:
  /// MPI must be initialised, and the communicator must outlive this.
  explicit mpi_ranks(MPI_Comm communicator = MPI_COMM_WORLD) : communicator_(communicator) {
    check(MPI_Comm_rank(communicator, &rank_));
    check(MPI_Comm_size(communicator, &size_));
  }

  /// This process's rank.
  [[nodiscard]] int rank() const { return rank_; }
  /// The number of ranks.
  [[nodiscard]] int size() const { return size_; }

  /// Every rank's bytes, in the order of the ranks.
  [[nodiscard]] std::vector<std::string> all_gather(std::string_view bytes) const {
    const std::uint64_t own = bytes.size();
    std::vector<std::uint64_t> sizes(static_cast<std::size_t>(size_));
    check(MPI_Allgather(&own, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, communicator_));
    std::vector<int> counts;
    std::vector<int> starts;
    std::uint64_t total = 0;
    for (const std::uint64_t size : sizes) {
      starts.push_back(static_cast<int>(total));
      counts.push_back(static_cast<int>(size));
      if ((total += size) > INT_MAX) detail::fail("the ranks have over 2 GiB to exchange");
    }
    std::string joined(total, '\0');
    check(MPI_Allgatherv(bytes.data(), static_cast<int>(own), MPI_BYTE, joined.data(),
                         counts.data(), starts.data(), MPI_BYTE, communicator_));
    std::vector<std::string> messages(sizes.size());
    for (std::size_t k = 0; k < sizes.size(); ++k)
      messages[k] = joined.substr(static_cast<std::size_t>(starts[k]), sizes[k]);
    return messages;
  }

  /// Sums the values over the ranks, in place.
  void add_up(const view<float, host_memory>& values) const {
    if (values.size() > INT_MAX) detail::fail("the ranks have over 2^31 values to add up");
    check(MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT,
                        MPI_SUM, communicator_));
  }

 private:
  static void check(int code) {
    if (code != MPI_SUCCESS)
      throw std::runtime_error(detail::message("MPI failed with code ", code));
  }

  MPI_Comm communicator_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
