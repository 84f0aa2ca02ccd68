// Stands in for libcudnn.so.9, and passes each call on. It counts them, and can fail or stall one.
//
// CUDNN_SHIM_FILE names the file that it shares with tests/support/cudnn.py.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define OUT_OF_MEMORY 4003

static volatile struct {
    int64_t calls; // of those that can fail
    int64_t fail_at;
    int64_t stall_at;
    int64_t executions;
    int64_t handles;
    int64_t descriptors;
} * shared;

static void *real;

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv("CUDNN_SHIM_FILE");
    const int file = path ? open(path, O_RDWR) : -1;

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    real = dlopen("libcudnn_graph.so.9", RTLD_LAZY);
    close(file);
}

static int is_failed(void)
{
    shared->calls++;
    while (shared->calls == shared->stall_at) {
        usleep(1000);
    }
    return shared->calls == shared->fail_at;
}

#define REAL(name) ((__typeof__(name) *)dlsym(real, #name))

// `effect` follows a success.
#define PASS(name, parameters, arguments, fails, effect)                                           \
    int name parameters                                                                            \
    {                                                                                              \
        __typeof__(name) *function = REAL(name);                                                   \
        const int status = (fails) ? OUT_OF_MEMORY : function arguments;                           \
                                                                                                   \
        if (status == 0) {                                                                         \
            (effect);                                                                              \
        }                                                                                          \
        return status;                                                                             \
    }

PASS(cudnnCreate, (void **handle), (handle), is_failed(), shared->handles++)
PASS(cudnnDestroy, (void *handle), (handle), 0, shared->handles--)
PASS(cudnnSetStream, (void *handle, void *stream), (handle, stream), is_failed(), (void)0)
PASS(cudnnBackendCreateDescriptor, (int kind, void **made), (kind, made), is_failed(),
     shared->descriptors++)
PASS(cudnnBackendDestroyDescriptor, (void *descriptor), (descriptor), 0, shared->descriptors--)
PASS(cudnnBackendFinalize, (void *descriptor), (descriptor), is_failed(), (void)0)
PASS(cudnnBackendSetAttribute, (void *descriptor, int name, int type, int64_t count, void *values),
     (descriptor, name, type, count, values), is_failed(), (void)0)
PASS(cudnnBackendGetAttribute,
     (void *descriptor, int name, int type, int64_t room, int64_t *count, void *values),
     (descriptor, name, type, room, count, values), is_failed(), (void)0)
PASS(cudnnBackendExecute, (void *handle, void *plan, void *operands), (handle, plan, operands),
     is_failed(), shared->executions++)

const char *cudnnGetErrorString(int status)
{
    return REAL(cudnnGetErrorString)(status);
}

void cudnnGetLastErrorString(char *message, size_t size)
{
    REAL(cudnnGetLastErrorString)(message, size);
}
