// Replaces a file in one step on Windows.

#include <aclapi.h>

#include "base/error.h"
#include "os/entry.h"
#include "os/file.h"
#include "os/windows/win32.h"

namespace lockstep {
namespace {

// The system removes a doomed file when its handle is closed, however the process ends.
bool set_doomed(const Descriptor& file, bool is_doomed) {
  FILE_DISPOSITION_INFO fate{is_doomed};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return SetFileInformationByHandle(reinterpret_cast<HANDLE>(file.native()), FileDispositionInfo,
                                    &fate, sizeof fate);
}

// The real path of a mapped drive's file is \\host\share\file too.
bool is_on_network(const std::filesystem::path& path) {
  return real_path(path).native().starts_with(LR"(\\)");
}

// Null if there is no such file, so that the new one takes its folder's.
Local<void> security_of(const std::filesystem::path& path) {
  PSECURITY_DESCRIPTOR security = nullptr;
  GetNamedSecurityInfoW(path.c_str(), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr, nullptr,
                        nullptr, nullptr, &security);
  return Local<void>(security);
}

}  // namespace

std::filesystem::path AtomicFile::destination_of(const std::filesystem::path& path) {
  HANDLE opened = CreateFileW(path.c_str(), FILE_READ_ATTRIBUTES, kShareAll, nullptr, OPEN_EXISTING,
                              FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  const DWORD code = GetLastError();
  const Handle old(opened == INVALID_HANDLE_VALUE ? nullptr : opened);
  const bool is_device = old && GetFileType(opened) != FILE_TYPE_DISK;
  if (std::error_code unknown; is_device || is_directory(path, unknown)) {
    fail(ErrorKind::invalid_argument, "{} is a {}; give the name of a regular file", path.string(),
         is_device ? "device, a pipe or a socket" : "folder");
  }
  // The bytes for model:Q4_0.gguf would go into a hidden stream of the file `model`.
  if (path.has_filename() && !is_entry_name(path.filename().string())) {
    fail(ErrorKind::invalid_argument,
         R"(cannot write {}: on Windows a file's name has none of < > : " | ? *, does not end in )"
         "a dot or a space, and is not a device's",
         path.string());
  }
  if (!old && (code != ERROR_FILE_NOT_FOUND || !path.has_filename())) {
    SetLastError(code);
    fail_with_last_error("write", path);
  }
  std::filesystem::path reached = path;
  constexpr int kMaxLinks = 63;  // as in Windows
  for (int links = 0; links < kMaxLinks && is_link(reached); ++links) {
    reached = link_target(reached);
  }
  return reached;
}

AtomicFile::AtomicFile(const std::filesystem::path& path, Access access)
    : file_(destination_of(path)) {
  // A file that was private stays private.
  const Local<void> security =
      access == Access::owner_only ? owner_only_security() : security_of(file_.path());
  SECURITY_ATTRIBUTES attributes{sizeof attributes, security.get(), /*bInheritHandle=*/FALSE};
  const std::filesystem::path& name = take_temporary_name();
  HANDLE handle = CreateFileW(name.c_str(), GENERIC_WRITE | DELETE, kShareAll, &attributes,
                              CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (!file_.adopt(reinterpret_cast<std::intptr_t>(handle))) {
    fail_with_last_error("write", file_.path());
  }
  // A network drive may refuse to write a doomed file, so there only its TemporaryName removes it.
  if (!is_on_network(name) && !set_doomed(file_, true)) fail_with_last_error("write", file_.path());
}

void AtomicFile::commit(Sync sync) {
  if (sync == Sync::wait) file_.sync();
  if (!temporary_ || !set_doomed(file_, false)) fail_with_last_error("write", file_.path());
  file_.rename(temporary_->path(), file_.path());
  temporary_.reset();
  file_.close();
}

}  // namespace lockstep
