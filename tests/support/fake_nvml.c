/* A stand-in for libnvidia-ml.so.1, built and steered by fake_nvml.py.
 *
 * Every call reads the file `faults` in FAKE_NVML_DIR, so that a test can change it under a live daemon.
 * A line is "<call or *> <GPU or -1> <action> <number>". Each fault that strikes is appended to `struck`.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
enum { MAX_GPUS = 16, NO_GPU = -1 };
#define MIB (1ULL << 20)
#define GIB (1ULL << 30)

typedef struct { int index; int instance; /* 0 for the whole GPU */ } Gpu;
static Gpu handles[MAX_GPUS][3];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_NVML_DIR"), name);
    return fopen(path, mode);
}

static int find_fault(const char *call, int gpu, char *action, int *number) {
    char name[32];
    int which, found = 0;
    FILE *file = open_file("faults", "r");
    if (!file) return 0;
    while (!found && fscanf(file, "%31s %d %15s %d", name, &which, action, number) == 4)
        found = (!strcmp(name, call) || (!strcmp(name, "*") && gpu != NO_GPU && strcmp(call, "handle")))
                && (which == NO_GPU || which == gpu);
    fclose(file);
    return found;
}

static int fault(const char *call, int gpu) {
    char action[16];
    int number;
    if (!find_fault(call, gpu, action, &number)) return OK;
    FILE *struck = open_file("struck", "a");
    if (struck) {
        fprintf(struck, "%s %d\n", call, (int)getpid());
        fclose(struck);
    }
    if (!strcmp(action, "error")) return number;
    if (!strcmp(action, "crash")) raise(SIGKILL);
    if (!strcmp(action, "slow")) usleep(number * 1000);
    while (!strcmp(action, "hang") && find_fault(call, gpu, action, &number)) usleep(50000);
    return OK;
}

#define ENTER(call, gpu) do { int code = fault(call, gpu); if (code) return code; } while (0)

int nvmlInitWithFlags(unsigned flags) { return fault("init", NO_GPU); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("FAKE_NVML_GPUS");
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
    ENTER("handle", (int)index);
    handles[index][0] = (Gpu){index, 0};
    *gpu = &handles[index][0];
    return OK;
}

int nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) {
    snprintf(text, size, "%s-%x%x00cafe-0000-4000-8000-000000000000", gpu->instance ? "MIG" : "GPU",
             gpu->index, gpu->instance);
    return OK;
}

int nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size) {
    if (getenv("FAKE_NVML_MODEL")) return snprintf(text, size, "%s", getenv("FAKE_NVML_MODEL")), OK;
    snprintf(text, size, "Fake GPU %c", setting("FAKE_NVML_MIXED") && gpu->index % 2 ? 'B' : 'A');
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *count) {
    *count = 7;
    return setting("FAKE_NVML_MIG") && gpu->index == 0 ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned slot, Gpu **part) {
    if (slot >= 2) return NOT_FOUND;
    handles[gpu->index][slot + 1] = (Gpu){gpu->index, slot + 1};
    *part = &handles[gpu->index][slot + 1];
    return OK;
}

typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } ProcessSample;

/* One idle process, and FAKE_NVML_OTHERS busy ones beside the trainer. */
int nvmlDeviceGetProcessUtilization(Gpu *gpu, ProcessSample *samples, unsigned *count, u64 since) {
    ENTER("processes", gpu->index);
    *count = 2 + setting("FAKE_NVML_OTHERS");
    if (!samples) return setting("FAKE_NVML_SIZING_SUCCEEDS") ? OK : INSUFFICIENT_SIZE;
    if (setting("FAKE_NVML_SAMPLES_GROW")) return INSUFFICIENT_SIZE;
    for (unsigned each = 0; each < *count; each++)
        samples[each] = (ProcessSample){100 + each, since + 1, each ? 40 : 0};
    return OK;
}

int nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned rates[2]) {
    ENTER("utilization", gpu->index);
    rates[0] = 10 * (gpu->index + 1);
    rates[1] = 5 + gpu->index;
    return OK;
}

static u64 memory_total(Gpu *gpu) { return (gpu->instance ? 10 : 80) * GIB; }
static u64 memory_used(Gpu *gpu) { return gpu->instance ? gpu->instance * GIB / 4 : (gpu->index + 1) * GIB; }

int nvmlDeviceGetMemoryInfo(Gpu *gpu, struct { u64 total, free, used; } *memory) {
    ENTER("memory", gpu->index);
    memory->total = memory_total(gpu);
    memory->used = memory_used(gpu);
    memory->free = memory->total - memory->used;
    return OK;
}

static unsigned watts(Gpu *gpu) { return 100 * (gpu->index + 1); }

int nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *milliwatts) {
    ENTER("power", gpu->index);
    *milliwatts = 1000 * watts(gpu);
    return OK;
}

int nvmlDeviceGetClockInfo(Gpu *gpu, int clock, unsigned *megahertz) {
    ENTER("clock", gpu->index);
    *megahertz = clock == 1 ? 1980 - 100 * gpu->index : 0; /* the SMs' */
    return OK;
}

int nvmlDeviceGetEnforcedPowerLimit(Gpu *gpu, unsigned *milliwatts) {
    ENTER("power_limit", gpu->index);
    *milliwatts = 700000;
    return OK;
}

int nvmlDeviceGetTotalEnergyConsumption(Gpu *gpu, u64 *millijoules) {
    ENTER("energy", gpu->index);
    *millijoules = 1000000000ULL + (u64)(now() * 1000 * watts(gpu));
    return OK;
}

int nvmlDeviceGetTemperature(Gpu *gpu, unsigned sensor, unsigned *celsius) {
    ENTER("temperature", gpu->index);
    *celsius = 50 + gpu->index;
    return OK;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, u64 *reasons) {
    static const u64 idle_power_thermal_hardware[] = {0x1, 0x4, 0x20, 0x80};
    ENTER("throttle", gpu->index);
    *reasons = idle_power_thermal_hardware[gpu->index % 4];
    return OK;
}

int nvmlDeviceGetTotalEccErrors(Gpu *gpu, unsigned uncorrected, unsigned aggregate, u64 *count) {
    ENTER("ecc", gpu->index);
    *count = (uncorrected ? 0 : 20) + gpu->index;
    return aggregate ? INVALID_ARGUMENT : OK;
}

int nvmlDeviceGetRemappedRows(Gpu *gpu, unsigned *correctable, unsigned *uncorrectable, unsigned *pending,
                              unsigned *failed) {
    ENTER("remap", gpu->index);
    *correctable = 3 + gpu->index;
    *uncorrectable = 2;
    *pending = 1;
    *failed = 0;
    return OK;
}

/* GPU n reports n Xid events, each of code 79. GPU 0 reports those that FAKE_NVML_XIDS lists. */
typedef struct { Gpu *gpu; int pending; char *listed; } EventSet;

int nvmlEventSetCreate(EventSet **set) {
    *set = calloc(1, sizeof **set);
    return OK;
}

int nvmlDeviceRegisterEvents(Gpu *gpu, u64 types, EventSet *set) {
    ENTER("xid", gpu->index);
    *set = (EventSet){gpu, types & 0x8 ? gpu->index : 0, gpu->index ? NULL : getenv("FAKE_NVML_XIDS")};
    return OK;
}

int nvmlEventSetWait_v2(EventSet *set, struct { Gpu *gpu; u64 type, data; } *event, unsigned timeout) {
    ENTER("xid", set->gpu->index);
    long code = set->listed ? strtol(set->listed, &set->listed, 10) : 0;
    if (!code && !set->pending) return TIMEOUT;
    if (!code) set->pending--;
    event->gpu = set->gpu;
    event->type = 0x8;
    event->data = code ? code : 79;
    return OK;
}

int nvmlDeviceGetPcieThroughput(Gpu *gpu, unsigned received, unsigned *kib_per_second) {
    ENTER("pcie_throughput", gpu->index);
    *kib_per_second = (received ? 200 : 100) * 1024;
    return OK;
}

typedef struct { unsigned id, scope; long long time, latency; unsigned type, status; u64 value; } Field;

int nvmlDeviceGetFieldValues(Gpu *gpu, int count, Field *fields) {
    ENTER(fields[0].id >= 197 ? "pcie" : "nvlink", gpu->index);
    for (Field *field = fields; field < fields + count; field++) {
        int all_links = field->scope == 0xFFFFFFFF;
        double rate = field->id == 197 ? 100 * MIB
                    : field->id == 198 ? 200 * MIB
                    : field->id == 138 && all_links ? 300 * 1024
                    : field->id == 139 && all_links ? 400 * 1024 : 0;
        field->type = 3; /* unsigned long long */
        field->status = rate && !(setting("FAKE_NVML_OLD") && field->id >= 197) ? OK : NOT_SUPPORTED;
        field->value = (u64)(now() * rate);
    }
    return OK;
}

#ifndef OLD_DRIVER

int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, struct { unsigned version; u64 total, reserved, free, used; } *memory) {
    ENTER("memory", gpu->index);
    memory->total = memory_total(gpu);
    memory->reserved = GIB / 2;
    memory->used = memory_used(gpu);
    memory->free = memory->total - memory->reserved - memory->used;
    return OK;
}

int nvmlDeviceGetTemperatureV(Gpu *gpu, struct { unsigned version, sensor, celsius; } *temperature) {
    return nvmlDeviceGetTemperature(gpu, temperature->sensor, &temperature->celsius);
}

int nvmlDeviceGetCurrentClocksEventReasons(Gpu *gpu, u64 *reasons) {
    return nvmlDeviceGetCurrentClocksThrottleReasons(gpu, reasons);
}

typedef struct { int index; double time; } Snapshot;
typedef struct { unsigned id, status; double value; const char *names[3]; } Metric;

int nvmlGpmQueryDeviceSupport(Gpu *gpu, unsigned version_and_answer[2]) {
    version_and_answer[1] = 1;
    return OK;
}

int nvmlGpmSampleAlloc(Snapshot **snapshot) {
    *snapshot = calloc(1, sizeof **snapshot);
    return OK;
}

int nvmlGpmSampleGet(Gpu *gpu, Snapshot *snapshot) {
    ENTER("activity", gpu->index);
    *snapshot = (Snapshot){gpu->index, now()};
    return OK;
}

int nvmlGpmMetricsGet(struct { unsigned version, count; Snapshot *first, *second; Metric metrics[]; } *request) {
    if (!request->first->time || request->second->time - request->first->time < 0.1) return INVALID_ARGUMENT;
    for (Metric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        metric->status = OK;
        metric->value = 5 * metric->id + request->first->index;
    }
    return OK;
}

#endif
