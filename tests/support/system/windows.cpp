// What the tests need of Windows.

#include "os/windows/win32.h"
// These must come after it.
#include <aclapi.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <psapi.h>
#include <tlhelp32.h>
#include <winioctl.h>

#include <array>
#include <clocale>
#include <cstdlib>
#include <exception>

#include "os/entry.h"
#include "os/environment.h"
#include "support/system.h"

namespace lockstep::testing {
namespace {

constexpr int kKilledStatus = 137;

}  // namespace

void run_on_small_stack(const std::function<void()>& job) {
  struct Task {
    const std::function<void()>& job;
    std::exception_ptr error;
  } task{job};
  const auto start = [](void* given) -> DWORD {
    auto& self = *static_cast<Task*>(given);
    try {
      self.job();
    } catch (...) {
      self.error = std::current_exception();
    }
    return 0;
  };
  const Handle thread(
      CreateThread(nullptr, 256 << 10, start, &task, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr));
  ASSERT_TRUE(thread);
  WaitForSingleObject(thread.get(), INFINITE);
  if (task.error) std::rethrow_exception(task.error);
}

std::size_t count_threads() {
  const Handle all(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0));
  THREADENTRY32 thread{.dwSize = sizeof thread};
  std::size_t count = 0;
  for (BOOL more = Thread32First(all.get(), &thread); more;
       more = Thread32Next(all.get(), &thread)) {
    count += thread.th32OwnerProcessID == GetCurrentProcessId();
  }
  return count;
}

void use_one_heap() {}

std::size_t heap_bytes() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  HANDLE heap = reinterpret_cast<HANDLE>(_get_heap_handle());
  std::size_t bytes = 0;
  HeapLock(heap);
  for (PROCESS_HEAP_ENTRY entry{}; HeapWalk(heap, &entry);) {
    if ((entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) != 0) bytes += entry.cbData;
  }
  HeapUnlock(heap);
  EXPECT_GT(bytes, 0U);
  return bytes;
}

std::optional<std::size_t> address_space_pages() {
  std::size_t bytes = 0;
  MEMORY_BASIC_INFORMATION region{};
  for (const char* at = nullptr; VirtualQuery(at, &region, sizeof region) != 0;
       at = static_cast<const char*>(region.BaseAddress) + region.RegionSize) {
    if (region.State != MEM_FREE) bytes += region.RegionSize;
  }
  return bytes / 4096;
}

std::optional<bool> is_resident(const std::byte* address) {
  PSAPI_WORKING_SET_EX_INFORMATION page{.VirtualAddress = const_cast<std::byte*>(address)};
  EXPECT_TRUE(QueryWorkingSetEx(GetCurrentProcess(), &page, sizeof page));
  return page.VirtualAttributes.Valid != 0;
}

bool cleans_up_after_a_kill() { return true; }

bool reports_folder_changes() { return true; }

// The system's own account is let pass, as root is on Unix. Wine adds it to every list.
bool is_private(const std::filesystem::path& path) {
  struct {
    TOKEN_USER token;
    std::array<std::byte, SECURITY_MAX_SID_SIZE> identifier;
  } user{};
  DWORD size = 0;
  GetTokenInformation(GetCurrentProcessToken(), TokenUser, &user, sizeof user, &size);
  ACL* list = nullptr;
  PSECURITY_DESCRIPTOR security = nullptr;
  GetNamedSecurityInfoW(path.c_str(), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr, nullptr,
                        &list, nullptr, &security);
  const Local<void> owned(security);
  bool admits_user = false;
  void* entry = nullptr;
  for (DWORD i = 0; list != nullptr && GetAce(list, i, &entry); ++i) {
    auto& rule = *static_cast<ACCESS_ALLOWED_ACE*>(entry);
    if (rule.Header.AceType != ACCESS_ALLOWED_ACE_TYPE) continue;
    if (IsWellKnownSid(&rule.SidStart, WinLocalSystemSid)) continue;
    if (!EqualSid(&rule.SidStart, user.token.User.Sid)) return false;
    admits_user = true;
  }
  return admits_user;
}

// This is REPARSE_DATA_BUFFER, with an empty name to show.
bool try_link_folder(const std::filesystem::path& target, const std::filesystem::path& link) {
  const std::wstring name = LR"(\??\)" + real_path(target).native();
  const auto bytes = static_cast<WORD>(name.size() * sizeof(wchar_t));
  struct {
    DWORD tag;
    WORD data_bytes, reserved, name_offset, name_bytes, shown_offset, shown_bytes;
    wchar_t names[1024];
  } junction{.tag = IO_REPARSE_TAG_MOUNT_POINT,
             .data_bytes = static_cast<WORD>(8 + bytes + 4),
             .name_bytes = bytes,
             .shown_offset = static_cast<WORD>(bytes + 2)};
  name.copy(junction.names, std::size(junction.names) - 2);
  create_directory(link);
  const Handle folder(CreateFileW(link.c_str(), GENERIC_WRITE, kShareAll, nullptr, OPEN_EXISTING,
                                  FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT,
                                  nullptr));
  DWORD size = 0;
  if (DeviceIoControl(folder.get(), FSCTL_SET_REPARSE_POINT, &junction, 8 + junction.data_bytes,
                      nullptr, 0, &size, nullptr)) {
    return true;
  }
  EXPECT_EQ(GetLastError(), DWORD{ERROR_NOT_SUPPORTED});
  remove(link);
  return false;
}

bool reserves_file_names() { return true; }

void kill_process() {
  TerminateProcess(GetCurrentProcess(), kKilledStatus);
  std::abort();
}

bool was_killed(int status) { return status == kKilledStatus; }

std::filesystem::path share_with_death_tests(const std::filesystem::path& folder) {
  if (!::testing::internal::InDeathTestChild()) {
    SetEnvironmentVariableW(L"LOCKSTEP_TEST_FOLDER", folder.c_str());
    return folder;
  }
  remove(folder);
  return environment_variable("LOCKSTEP_TEST_FOLDER").value();
}

const char* set_decimal_comma(const char* /*locales*/) {
  const char* name = "German_Germany.1252";
  return std::setlocale(LC_ALL, name) == nullptr ? nullptr : name;
}

// One socket on the loopback address, which sends to itself.
WakeChannel::WakeChannel() {
  WSADATA unused{};
  WSAStartup(MAKEWORD(2, 2), &unused);
  const SOCKET own = socket(AF_INET, SOCK_DGRAM, 0);
  sockaddr_in place{.sin_family = AF_INET};
  place.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* address = reinterpret_cast<sockaddr*>(&place);
  int size = sizeof place;
  EXPECT_TRUE(bind(own, address, size) == 0 && getsockname(own, address, &size) == 0 &&
              connect(own, address, size) == 0);
  reader_ = writer_ = static_cast<std::intptr_t>(own);
}

WakeChannel::~WakeChannel() {
  closesocket(reader_);
  WSACleanup();
}

bool WakeChannel::wait() const {
  char wake[8];
  return recv(reader_, wake, sizeof wake, 0) == sizeof wake;
}

}  // namespace lockstep::testing
