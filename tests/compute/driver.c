/* A stand-in for libcuda and libnvidia-ml, with two cards. Like the real ones, it needs its device files.
 *
 * Macros: BUSY (the card that another process uses), BROKEN (the card that gives no context), MIG (card 0 is
 * split into that many slices), WSL, MISMATCH, and HELPER (a file that stands for the setuid nvidia-modprobe).
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef BUSY
#define BUSY -1
#endif
#ifndef BROKEN
#define BROKEN -1
#endif
#ifndef MIG
#define MIG -1
#endif

/* Handles 0 and 1 are cards, and 2 and 3 are slices of card 0. NVML's handles are one higher. */
static const char *uuids[] = {
    "GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", "GPU-bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb",
    "MIG-cccccccc-cccc-cccc-cccc-cccccccccccc", "MIG-dddddddd-dddd-dddd-dddd-dddddddddddd"};
static int visible[4], count;

static int opens(const char *path, int flags) {
    int fd = open(path, flags);
    return fd >= 0 && close(fd) == 0;
}

static int reachable(int gpu) {
#ifdef WSL
    return gpu < 2 && opens("/dev/dxg", O_RDWR);
#endif
    if (gpu == 0 && MIG >= 0) return 0;
    if (gpu >= 2 && (gpu - 2 >= MIG || !opens("/dev/nvidia-caps/nvidia-cap12", O_RDONLY))) return 0;
    return opens("/dev/nvidiactl", O_RDWR) && opens(gpu == 1 ? "/dev/nvidia2" : "/dev/nvidia5", O_RDWR);
}

int cuInit(int flags) {
#ifndef WSL
    if (opens(HELPER, O_RDONLY)) close(open("/dev/nvidia-uvm", O_CREAT | O_RDWR, 0666));
    if (!opens("/dev/nvidia-uvm", O_RDWR)) return 999;
#endif
#ifdef NEEDS
    if (!opens(NEEDS, O_RDONLY)) return 999;
#endif
    int found[4], total = 0;
    for (int gpu = 0; gpu < 4; gpu++)
        if (reachable(gpu)) found[total++] = gpu;
    char *names = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; !names && i < total; i++) visible[count++] = found[i];
    for (char *name = names ? strtok(strdup(names), ",") : NULL; name; name = strtok(NULL, ","))
        for (int i = 0; i < total; i++)
            if (name[0] <= '9' ? atoi(name) == i : !strcmp(name, uuids[found[i]])) visible[count++] = found[i];
    return count ? 0 : 100;
}
int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *out, int ordinal) { *out = visible[ordinal]; return 0; }
int cuDeviceGetUuid(char *out, int gpu) { memset(out, gpu == 1 ? 0xbb : 0xaa, 16); return 0; }
int cuDevicePrimaryCtxRetain(void **out, int gpu) { return gpu == BROKEN ? 46 : 0; }
int cuGetErrorName(int code, const char **out) {
    *out = code == 46 ? "CUDA_ERROR_DEVICE_UNAVAILABLE" : code == 100 ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN";
    return 0;
}

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 18 };

int nvmlInitWithFlags(int flags) {
#ifdef MISMATCH
    return VERSION_MISMATCH;
#endif
    return 0;
}
int nvmlDeviceGetCount_v2(int *out) { *out = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *out) { *out = index + 1; return 0; }
int nvmlDeviceGetHandleByUUID(char *uuid, long *out) {
    for (*out = 1; *out <= 4; ++*out)
        if (!strcmp(uuid, uuids[*out - 1])) return 0;
    return NOT_FOUND;
}
int nvmlDeviceGetUUID(long handle, char *out) { strcpy(out, uuids[handle - 1]); return 0; }
int nvmlDeviceGetName(long handle, char *out) { strcpy(out, handle > 2 ? "Stand-in MIG" : "Stand-in"); return 0; }
int nvmlDeviceGetMemoryInfo(long handle, long *out) { out[0] = 8L << 30; return 0; }
int nvmlDeviceGetMinorNumber(long handle, int *out) {
#ifdef WSL
    return NOT_SUPPORTED;
#endif
    *out = handle == 2 ? 2 : 5;
    return handle > 2 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetMigMode(long handle, int *current, int *pending) {
    *current = *pending = handle == 1 && MIG >= 0;
    return MIG >= 0 ? 0 : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(long handle, int *out) { *out = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long handle, int index, long *out) {
    *out = index + 3;
    return index < MIG ? 0 : NOT_FOUND;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long handle, int *size, int *pids) {
    *size = handle - 1 == BUSY;
    if (*size && !pids) return INSUFFICIENT_SIZE;
    if (*size) pids[0] = 4242;
    return 0;
}
