#include "state_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <system_error>
#include <utility>

#include "printable.hpp"
#include "read_file.hpp"

namespace advantages {
namespace {

namespace fs = std::filesystem;

/// A rename must replace what a link points to, and not the link.
fs::path follow_links(fs::path path) {
  for (int hops = 0; hops < 40 && fs::is_symlink(path); ++hops) {
    path = path.parent_path() / fs::read_symlink(path);
  }
  return fs::absolute(path);
}

mode_t permissions_for(const fs::path& path) {
  struct stat old {};
  if (stat(path.c_str(), &old) == 0) return old.st_mode;
  const mode_t withheld = umask(0);
  umask(withheld);
  return 0666U & ~withheld;
}

bool write_durably(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return fsync(file) == 0;
}

[[noreturn]] void refuse_to_write(const fs::path& path, int cause) {
  refuse("cannot write ", path.string(), ": ", std::generic_category().message(cause));
}

}  // namespace

saved_state::saved_state(std::string path) : path_(std::move(path)) {
  if (path_.empty() || !fs::exists(path_)) return;
  if (!fs::is_regular_file(path_)) refuse("--state ", path_, " is not a regular file");
  bytes_.emplace();
  read_file(path_, [this](std::string_view piece) {
    bytes_->append(piece);
    // Another kind of file may be huge. Its first piece is enough to refuse it.
    if (!bytes_->starts_with("CALIBRNT")) static_cast<void>(kind());
  });
}

state_lock::state_lock(const std::string& path)
    : path_(follow_links(path).string() + ".calibrant-lock") {
  for (bool waits = false;;) {
    file_ = open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file_ < 0) refuse_to_write(follow_links(path), errno);
    const int cause = flock(file_, waits ? LOCK_EX : LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    // The run before may have removed the file that this one waited for.
    struct stat held {};
    struct stat named {};
    if (cause == 0 && fstat(file_, &held) == 0 && stat(path_.c_str(), &named) == 0 &&
        held.st_ino == named.st_ino)
      return;
    close(file_);
    if (cause == EWOULDBLOCK) {
      std::cerr << "advantages: waiting for another run on " << printable(path) << std::endl;
      waits = true;
    } else if (cause != 0 && cause != EINTR) {
      refuse("cannot lock ", path_, ": ", std::generic_category().message(cause));
    }
  }
}

state_lock::~state_lock() {
  unlink(path_.c_str());
  close(file_);
}

replacement::replacement(const std::string& path, std::string_view bytes)
    : target_(follow_links(path)), draft_(target_.string() + ".new-XXXXXX") {
  const int file = mkstemp(draft_.data());
  if (file < 0) refuse_to_write(target_, errno);
  const bool written = fchmod(file, permissions_for(target_)) == 0 && write_durably(file, bytes);
  const int cause = errno;
  close(file);
  if (written) return;
  unlink(draft_.c_str());
  refuse_to_write(target_, cause);
}

replacement::~replacement() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void replacement::commit() {
  if (std::rename(draft_.c_str(), target_.c_str()) != 0) refuse_to_write(target_, errno);
  draft_.clear();
  // Makes the rename outlast a power cut, on file systems that allow it.
  const int directory = open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY);
  if (directory < 0) return;
  fsync(directory);
  close(directory);
}

}  // namespace advantages
