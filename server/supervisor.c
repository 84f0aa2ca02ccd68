// Passed sockets, readiness and the watchdog, through libsystemd.
#include "server/supervisor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "server/log.h"

enum {
    FEEDS_PER_TIMEOUT = 4
};

td_status td_supervisor_open(td_supervisor *supervisor, uv_loop_t *loop, td_error *error)
{
    *supervisor = (td_supervisor){0};
    uv_timer_init(loop, &supervisor->timer);

    const int count = sd_listen_fds_with_names(0, &supervisor->socket_names);
    if (count < 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "cannot take the sockets that LISTEN_FDS and LISTEN_FDNAMES describe: %s",
                       strerror(-count));
    }
    supervisor->socket_count = (size_t)count;
    return TD_OK;
}

void td_supervisor_close(td_supervisor *supervisor)
{
    uv_timer_stop(&supervisor->timer);
    for (size_t i = 0; i < supervisor->socket_count; i++) {
        free(supervisor->socket_names[i]);
    }
    free(supervisor->socket_names);
}

bool td_passed_socket_at(td_passed_socket *passed, const td_supervisor *supervisor, size_t index)
{
    if (index >= supervisor->socket_count) {
        return false;
    }
    *passed = (td_passed_socket){
        .descriptor = SD_LISTEN_FDS_START + (int)index,
        .is_http = strcmp(supervisor->socket_names[index], "http") == 0,
    };
    return true;
}

// ---- The watchdog ----

bool td_find_stall(td_engine *engine, uint64_t milliseconds, td_error *error)
{
    td_device_info device;

    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        if (device.stalled_us / 1000 >= (int64_t)milliseconds) {
            td_error_set(error, TD_DEVICE_ERROR, "%s has finished no work for %s ms", device.name,
                         td_count_text(device.stalled_us / 1000).text);
            return true;
        }
    }
    return false;
}

static void feed(uv_timer_t *timer)
{
    td_supervisor *supervisor = TD_CONTAINER_OF(timer, td_supervisor, timer);
    td_error stall;
    const bool stalled = td_find_stall(supervisor->engine, uv_timer_get_repeat(timer), &stall);

    if (!stalled) {
        sd_notify(0, "WATCHDOG=1"); // a failure was logged with READY=1
    }
    if (stalled && !supervisor->stalled) {
        td_log_as(TD_LOG_WARNING, "%s; the watchdog is not fed until it does", stall.message);
    } else if (supervisor->stalled && !stalled) {
        td_log("every device is finishing work again");
    }
    supervisor->stalled = stalled;
}

// ---- States ----

// Takes what sd_notify returned, and says whether a supervisor got the message.
static bool check_sent(int result)
{
    if (result < 0) {
        td_log_as(TD_LOG_WARNING, "cannot reach NOTIFY_SOCKET: %s", strerror(-result));
    }
    return result > 0;
}

static bool say_serving(td_engine *engine)
{
    td_device_info device = {0};

    td_engine_device(engine, 0, &device);
    return check_sent(
        sd_notifyf(0, "READY=1\nSTATUS=Serving on %s%s", device.description,
                   td_engine_device(engine, 1, &(td_device_info){0}) ? ", and more" : ""));
}

void td_supervisor_ready(td_supervisor *supervisor, td_engine *engine)
{
    uint64_t timeout_us;

    supervisor->engine = engine;
    supervisor->serving = true;
    if (say_serving(engine) && sd_watchdog_enabled(0, &timeout_us) > 0) {
        uv_timer_start(&supervisor->timer, feed, 0,
                       TD_MAX(timeout_us / 1000 / FEEDS_PER_TIMEOUT, 1));
    }
}

// The time tells systemd that this reload began after it sent its signal.
void td_supervisor_reloading(td_supervisor *supervisor)
{
    if (supervisor->serving) {
        check_sent(sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64 "\nSTATUS=Reloading",
                              uv_hrtime() / 1000));
    }
}

void td_supervisor_reloaded(td_supervisor *supervisor, const char *failure)
{
    if (supervisor->serving && failure) {
        // A second line would be read as a command.
        check_sent(sd_notifyf(0, "READY=1\nSTATUS=Serving, but the last reload failed: %.*s",
                              (int)strcspn(failure, "\r\n"), failure));
    } else if (supervisor->serving) {
        say_serving(supervisor->engine);
    }
}

void td_supervisor_stopping(td_supervisor *supervisor)
{
    supervisor->serving = false;
    check_sent(sd_notify(0, "STOPPING=1\nSTATUS=Ending the open calls"));
}
