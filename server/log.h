// The log: one line for each event, on stderr. No line holds a prompt or a token. Any thread may
// log.
#ifndef TD_SERVER_LOG_H
#define TD_SERVER_LOG_H

#include "proto/core/status.h"

// These are syslog's priorities.
typedef enum {
    TD_LOG_ERROR = 3,   // the daemon cannot go on
    TD_LOG_WARNING = 4, // a client or a call has suffered
    TD_LOG_INFO = 6,
} td_log_level;

// From then on, logging never waits for whoever reads stderr. Lines queue for a reader that is
// behind, and past a bound they are dropped and counted.
td_status td_log_open(td_error *error);

// Waits until the queue is written, or until its reader has taken nothing for a second. Call it
// last.
void td_log_close(void);

__attribute__((format(printf, 2, 3))) void td_log_as(td_log_level level, const char *format, ...);

#define td_log(...) td_log_as(TD_LOG_INFO, __VA_ARGS__)

#endif
