// Keeps the C ABI's DLL loaded, since its threads and thread-local messages may outlive a
// FreeLibrary(). The linkers of other systems have an option for this.

#include <windows.h>

extern "C" BOOL WINAPI DllMain(HINSTANCE library, DWORD reason, void* /*reserved*/) {
  constexpr DWORD kPin = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
  return reason != DLL_PROCESS_ATTACH ||
         GetModuleHandleExW(kPin, reinterpret_cast<const wchar_t*>(library), &library);
}
