// Turns "auto", "cpu", "cuda" or a list of them into devices.
#include "engine/pool/devices.h"

static td_status add(td_device_list *list, const td_backend *backend, int ordinal, td_error *error)
{
    if (list->count == TD_MAX_DEVICES) {
        return td_fail(error, TD_INVALID_ARGUMENT, "more than %d devices", TD_MAX_DEVICES);
    }
    list->items[list->count].backend = backend;
    list->items[list->count++].ordinal = ordinal;
    return TD_OK;
}

#if TD_WITH_CUDA
// Leaves out those that are too old, and fails only if all are.
static td_status add_every_gpu(td_device_list *list, int count, td_error *error)
{
    const size_t count_before = list->count;
    td_error skipped = {.status = TD_OK};

    for (int i = 0; i < count; i++) {
        td_error reason;
        const td_status status = td_cuda_check_age(i, &reason);

        if (status == TD_OK) {
            TD_TRY(add(list, &td_cuda_backend, i, error));
        } else if (status == TD_UNSUPPORTED) {
            const td_error earlier = skipped;

            td_error_set(&skipped, status, "%s%s%s", earlier.message,
                         earlier.status == TD_OK ? "" : "; ", reason.message);
        } else {
            return td_fail(error, status, "%s", reason.message);
        }
    }
    if (list->count == count_before) {
        return td_fail(error, TD_UNSUPPORTED, "%s", skipped.message);
    }
    list->skipped = skipped;
    return TD_OK;
}
#endif

// An ordinal of -1 means every GPU.
static td_status add_gpus(td_device_list *list, int ordinal, td_error *error)
{
#if TD_WITH_CUDA
    int count;

    TD_TRY(td_cuda_count(&count, error));
    if (ordinal >= count) {
        return td_fail(error, TD_NOT_FOUND, "there is no cuda:%d; the GPUs are cuda:0 to cuda:%d",
                       ordinal, count - 1);
    }
    if (ordinal < 0) {
        return add_every_gpu(list, count, error);
    }
    TD_TRY(td_cuda_check_age(ordinal, error));
    return add(list, &td_cuda_backend, ordinal, error);
#else
    (void)list;
    (void)ordinal;
    return td_fail(error, TD_UNSUPPORTED, "this tensord was built without CUDA");
#endif
}

static td_status add_named(td_device_list *list, const char *name, size_t size, td_error *error)
{
    static const char prefix[] = "cuda:";
    const size_t prefix_size = sizeof prefix - 1;

    if (size == 3 && memcmp(name, "cpu", size) == 0) {
        return add(list, &td_cpu_backend, 0, error);
    }
    if (size == 4 && memcmp(name, "cuda", size) == 0) {
        return add_gpus(list, -1, error);
    }
    if (size > prefix_size && size <= prefix_size + 4 && memcmp(name, prefix, prefix_size) == 0 &&
        strspn(name + prefix_size, "0123456789") == size - prefix_size) {
        int ordinal = 0;

        for (size_t i = prefix_size; i < size; i++) {
            ordinal = ordinal * 10 + (name[i] - '0');
        }
        return add_gpus(list, ordinal, error);
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "'%.*s' is not a device. Use auto, cpu, cuda, or a list such as cuda:0,cuda:1",
                   (int)size, name);
}

td_status td_choose_devices(td_device_list *list, const char *setting, td_error *error)
{
    list->count = 0;
    list->fallback.status = list->skipped.status = TD_OK;
    if (!setting || strcmp(setting, "auto") == 0) {
        if (add_gpus(list, -1, &list->fallback) == TD_OK) {
            return TD_OK;
        }
        list->count = 0;
        return add(list, &td_cpu_backend, 0, error);
    }
    for (const char *name = setting;; name++) {
        name += strspn(name, " ");

        const size_t size = strcspn(name, ",");
        if (add_named(list, name, size, error) != TD_OK) {
            return td_error_prefix(error, "--device %s", setting);
        }
        name += size;
        if (*name == '\0') {
            return TD_OK;
        }
    }
}
