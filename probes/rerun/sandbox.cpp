#include "probes/rerun/sandbox.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <mntent.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>
#include <vector>

#include "probes/watch/records.h"

namespace culprit::probes::rerun {
namespace {

namespace fs = std::filesystem;

/// A larger file that lies beside a mount point stays read-only.
constexpr std::uintmax_t kLargestCopy = 64 << 20;

void require(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

std::vector<sockaddr> own_addresses() {
  std::vector<sockaddr> addresses;
  ifaddrs* all = nullptr;
  require(getifaddrs(&all) == 0, "cannot list the network's addresses");
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET &&
        (each->ifa_flags & IFF_LOOPBACK) == 0)
      addresses.push_back(*each->ifa_addr);
  }
  freeifaddrs(all);
  return addresses;
}

/// Ranks may meet at the host's name, so the loopback takes the addresses that the host had.
void start_loopback(const std::vector<sockaddr>& addresses) {
  const int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  ifreq request{};
  std::strcpy(request.ifr_name, "lo");
  request.ifr_flags = IFF_UP;
  require(ioctl(control, SIOCSIFFLAGS, &request) == 0, "cannot start a private loopback");
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    ifreq alias{};
    fmt::format_to_n(alias.ifr_name, IFNAMSIZ - 1, "lo:{}", i);
    alias.ifr_addr = addresses[i];
    ioctl(control, SIOCSIFADDR, &alias);
  }
}

/// False if we may mount without a user namespace, in which other users' files would lose their owners.
bool leave_namespaces(int kinds) {
  if (unshare(kinds) == 0) return false;
  const uid_t user = geteuid();
  const gid_t group = getegid();
  require(unshare(kinds | CLONE_NEWUSER) == 0, "cannot make a user namespace");
  const auto set = [](const char* file, const std::string& text) {
    require(bool(std::ofstream(file) << text << std::flush), "cannot keep the user in a user namespace");
  };
  set("/proc/self/setgroups", "deny");
  set("/proc/self/uid_map", fmt::format("{0} {0} 1", user));
  set("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
  return true;
}

std::set<fs::path> mount_points() {
  std::set<fs::path> points;
  FILE* table = setmntent("/proc/self/mounts", "r");
  require(table != nullptr, "cannot list the mounts");
  while (const mntent* entry = getmntent(table)) points.emplace(entry->mnt_dir);
  endmntent(table);
  return points;
}

bool bind(const fs::path& from, const fs::path& to) {
  return mount(from.c_str(), to.c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0;
}

/// mount_setattr(2), which older C libraries lack.
void set_attributes(const fs::path& mount, unsigned flags, std::uint64_t set, std::uint64_t clear) {
  constexpr long kMountSetattr = 442;
  const std::uint64_t attributes[4] = {set, clear};
  require(syscall(kMountSetattr, AT_FDCWD, mount.c_str(), flags, attributes, sizeof attributes) == 0,
          "cannot make the files read-only");
}

void bind_writable(const fs::path& from, const fs::path& to) {
  require(bind(from, to), "cannot mount a folder");
  set_attributes(to, 0, 0, MS_RDONLY);
}

/// An overlay's options are set apart by these.
std::string escaped(const fs::path& path) {
  std::string text;
  for (const char letter : path.native()) {
    if (letter == ',' || letter == ':' || letter == '\\') text += '\\';
    text += letter;
  }
  return text;
}

/// Builds a second root of overlays. They cannot span mounts, so the folders above a mount point are made
/// anew.
class Mirror {
 public:
  Mirror(const fs::path& scratch, bool is_unprivileged)
      : points_(mount_points()),
        root_(scratch / "root"),
        on_disk_(scratch / "disk"),
        in_memory_(scratch / "memory"),
        is_unprivileged_(is_unprivileged) {
    // From here on, whatever is not made writable cannot be harmed.
    set_attributes("/", AT_RECURSIVE, MS_RDONLY, 0);
    bind_writable(scratch, scratch);
    for (const fs::path& folder : {root_, on_disk_, in_memory_}) fs::create_directory(folder);
    require(bind(root_, root_), "cannot mount a folder");
    require(mount("tmpfs", in_memory_.c_str(), "tmpfs", 0, nullptr) == 0, "cannot mount a tmpfs");
  }

  fs::path inside(const fs::path& path) const { return root_ / path.relative_path(); }

  void build(const fs::path& working_folder) {
    add_entries("/");
    set_attributes(inside("/proc"), 0, 0, MS_RDONLY);
    require(overlay("/dev/shm", in_memory_), "cannot mount an overlay");
    if (!is_unprivileged_) return;
    // A write copies the folders above its file, which a user namespace cannot do for those of other owners.
    const char* home = std::getenv("HOME");
    std::error_code unusable;
    for (const fs::path& folder :
         std::set{fs::canonical(home != nullptr ? home : "/", unusable), working_folder}) {
      if (!folder.empty() && !holds_mounts(folder)) overlay(folder);
    }
  }

  void enter() const {
    fs::current_path(root_);
    require(syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0,
            "cannot change the root");
  }

 private:
  bool holds_mounts(const fs::path& folder) const {
    const auto next = points_.upper_bound(folder);
    return next != points_.end() && std::ranges::mismatch(folder, *next).in1 == folder.end();
  }

  void add_entries(const fs::path& folder) {
    std::error_code skipped;
    for (const fs::path& entry : watch::entries_of(folder)) {
      const fs::file_status status = fs::symlink_status(entry, skipped);
      if (is_symlink(status)) {
        fs::copy_symlink(entry, inside(entry), skipped);
      } else if (is_directory(status)) {
        add_folder(entry);
      } else if (is_regular_file(status)) {
        add_file(entry);
      }
    }
  }

  void add_folder(const fs::path& folder) {
    fs::create_directory(inside(folder));
    const bool is_kernels = folder == "/proc" || folder == "/sys" || folder == "/dev";
    if (!is_kernels && holds_mounts(folder)) return add_entries(folder);
    if (is_kernels || !overlay(folder)) bind(folder, inside(folder));
  }

  void add_file(const fs::path& file) const {
    std::error_code failed;
    const bool is_small = !points_.contains(file) && fs::file_size(file, failed) <= kLargestCopy;
    if (is_small && fs::copy_file(file, inside(file), failed)) return;
    std::ofstream(inside(file)).close();
    bind(file, inside(file));
  }

  /// Some file systems cannot hold an overlay's writes, as NFS and a container's own overlay cannot.
  bool overlay(const fs::path& folder) { return overlay(folder, on_disk_) || overlay(folder, in_memory_); }

  bool overlay(const fs::path& folder, const fs::path& layers) {
    const fs::path upper = layers / fmt::format("upper-{}", ++count_),
                   work = layers / fmt::format("work-{}", count_);
    fs::create_directory(upper);
    fs::create_directory(work);
    const std::string options =
        fmt::format("lowerdir={},upperdir={},workdir={}{}", escaped(folder), escaped(upper), escaped(work),
                    is_unprivileged_ ? ",userxattr" : "");
    return mount("overlay", inside(folder).c_str(), "overlay", 0, options.c_str()) == 0;
  }

  std::set<fs::path> points_;
  fs::path root_, on_disk_, in_memory_;
  bool is_unprivileged_;
  int count_ = 0;
};

}  // namespace

void enter_sandbox(Isolation isolation, const fs::path& scratch, const fs::path& shared) {
  if (isolation == Isolation::None) return;
  const fs::path working_folder = fs::current_path();
  const std::vector<sockaddr> addresses = own_addresses();
  const bool is_unprivileged =
      leave_namespaces(CLONE_NEWNS | (isolation == Isolation::All ? CLONE_NEWNET : 0));
  if (isolation == Isolation::All) start_loopback(addresses);
  require(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0, "cannot make the mounts private");

  Mirror mirror(scratch, is_unprivileged);
  mirror.build(working_folder);
  bind_writable(shared, mirror.inside(shared));
  mirror.enter();
  fs::current_path(working_folder);
}

}  // namespace culprit::probes::rerun
