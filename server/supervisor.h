// systemd's side of the daemon: the sockets that it passes in, and the news that it waits for.
// Without a supervisor, all of this does nothing. All on the loop's thread.
#ifndef TD_SERVER_SUPERVISOR_H
#define TD_SERVER_SUPERVISOR_H

#include <uv.h>

#include "engine/engine.h"

typedef struct {
    char **socket_names;
    size_t socket_count;

    td_engine *engine;
    uv_timer_t timer;
    bool serving;
    bool stalled;
} td_supervisor;

typedef struct {
    int descriptor;
    bool is_http; // its FileDescriptorName is "http"
} td_passed_socket;

// Close it even if this fails.
td_status td_supervisor_open(td_supervisor *supervisor, uv_loop_t *loop, td_error *error);
void td_supervisor_close(td_supervisor *supervisor);

// Returns false past the last.
bool td_passed_socket_at(td_passed_socket *passed, const td_supervisor *supervisor, size_t index);

// From then on it feeds the watchdog, for as long as every device finishes the work that it has.
void td_supervisor_ready(td_supervisor *supervisor, td_engine *engine);
void td_supervisor_stopping(td_supervisor *supervisor);

// Call the first for each SIGHUP, and the second when no reload is left, with a message if one
// failed. Both do nothing before the daemon is ready, or once it is stopping.
void td_supervisor_reloading(td_supervisor *supervisor);
void td_supervisor_reloaded(td_supervisor *supervisor, const char *failure);

// Whether a device has finished none of its work for that long; if so, `error` says which.
bool td_find_stall(td_engine *engine, uint64_t milliseconds, td_error *error);

#endif
