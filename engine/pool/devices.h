// Reads the --device setting.
#ifndef TD_POOL_DEVICES_H
#define TD_POOL_DEVICES_H

#include "engine/backend/backend.h"

#define TD_MAX_DEVICES 64

typedef struct {
    struct {
        const td_backend *backend;
        int ordinal;
    } items[TD_MAX_DEVICES];
    size_t count;
    td_error fallback; // why "auto" chose the CPU; otherwise its status is TD_OK
    td_error skipped;  // why "auto" or "cuda" left some GPUs out; likewise
} td_device_list;

// A device that is named twice gets two workers.
td_status td_choose_devices(td_device_list *list, const char *setting, td_error *error);

#endif
