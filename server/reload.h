// SIGHUP: reads the token file again, and reloads each model whose files have changed. On the
// loop's thread, which waits for neither.
#ifndef TD_SERVER_RELOAD_H
#define TD_SERVER_RELOAD_H

#include "server/state.h"
#include "server/supervisor.h"

// The two run apart, so that a slow model never delays the end of a token.
typedef struct {
    bool is_running;
    bool is_due; // a signal has come since it began
} td_reload_part;

typedef struct {
    td_server *server;
    td_supervisor *supervisor;
    td_error failure; // the first since both parts were last idle

    td_reload_part token_part;
    uv_work_t token_work;
    td_token_file tokens;
    td_error token_error;

    td_reload_part model_part;
    td_caller caller;
    td_arena arena;
    td_text *names; // of the models that were served when it began
    size_t count;
    size_t next;
    size_t reloaded;
} td_reload;

void td_reload_init(td_reload *reload, td_server *server, td_supervisor *supervisor);

// Only while the daemon is serving.
void td_reload_start(td_reload *reload);

// Call it once, when the daemon stops serving.
void td_reload_stop(td_reload *reload);

#endif
