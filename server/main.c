// tensord's entry point: the options, the process's settings and its exit code.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sysexits.h>
#include <unistd.h>

#include "server/config/option_reader.h"
#include "server/log.h"
#include "server/server.h"

// Otherwise a socket would get one of their numbers: libuv aborts rather than close it, and the log
// would be sent to it.
static void open_standard_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) != descriptor) {
            exit(EXIT_FAILURE);
        }
    }
}

// The usual soft limit of 1,024 is below max_connections.
static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

// A supervisor should not restart after EX_CONFIG: the same settings would fail again.
static int exit_code(td_status status)
{
    switch (status) {
    case TD_OK:
        return EXIT_SUCCESS;
    case TD_INVALID_ARGUMENT:
    case TD_NOT_FOUND:
    case TD_UNSUPPORTED:
    case TD_TOO_LARGE:
        return EX_CONFIG;
    default:
        return EXIT_FAILURE;
    }
}

static td_status run(const td_options *options, td_error *error)
{
    if (options->help) {
        td_options_print_help(stdout);
        return TD_OK;
    }
    if (options->version) {
        puts("tensord " TD_VERSION);
        return TD_OK;
    }
    signal(SIGPIPE, SIG_IGN); // the log's reader may go away
    raise_descriptor_limit();
    TD_TRY(td_log_open(error));
    TD_TRY(td_serve(options, error));
    td_log("stopped");
    return TD_OK;
}

int main(int argc, char **argv)
{
    td_options options;
    td_error error;

    open_standard_descriptors();
    td_status status = td_options_read(&options, argc, argv, &error);
    if (status == TD_OK) {
        status = run(&options, &error);
    }
    if (status != TD_OK) {
        td_log_as(TD_LOG_ERROR, "%s", error.message);
    }
    td_options_free(&options);
    td_log_close();
    return exit_code(status);
}
