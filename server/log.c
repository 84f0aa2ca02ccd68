// Formats log lines, and writes them. A pipe, a socket or a terminal gets them from a thread, since
// making stderr non-blocking would do the same to every process that shares it.
#include "server/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/core/utf8.h"

enum {
    LONGEST_MESSAGE = 1024,
    QUEUE_SIZE = 256 << 10,
    CLOSE_PATIENCE_S = 1,
};

typedef struct {
    char text[LONGEST_MESSAGE + 16];
    size_t size;
} log_line;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t writer;
    bool is_open;
    bool is_closing;
    uint64_t added; // bytes since the start; those that are not yet taken lie in the ring
    uint64_t taken;
    uint64_t dropped; // lines, since the last that was added
    char ring[QUEUE_SIZE];
} queue;

// ---- Lines ----

// The variable is inherited even where stderr has been sent elsewhere, so it names the stream.
// systemd.exec(5) leaves this comparison to the program: libsystemd has no call for it.
static bool goes_to_the_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat stream;
    char name[48];

    if (!journal || fstat(fileno(stderr), &stream) != 0) {
        return false;
    }
    snprintf(name, sizeof name, "%llu:%llu", (unsigned long long)stream.st_dev,
             (unsigned long long)stream.st_ino);
    return strcmp(name, journal) == 0;
}

// Names come from clients, files and flags, and must not start a line or drive a terminal.
static void make_plain(char *line)
{
    const char *end = line + strlen(line);
    char *out = line;
    size_t length;

    for (const char *at = line; at < end; at += length) {
        if (td_utf8_next(at, (size_t)(end - at), &length) != TD_UTF8_VALID ||
            td_utf8_is_control(at, length)) {
            *out++ = '?';
        } else {
            memmove(out, at, length);
            out += length;
        }
    }
    *out = '\0';
}

static log_line line_for(td_log_level level, const char *message)
{
    log_line line;

    if (goes_to_the_journal()) { // it adds the name itself
        snprintf(line.text, sizeof line.text, "<%d>%s\n", level, message);
    } else {
        snprintf(line.text, sizeof line.text, "tensord: %s\n", message);
    }
    line.size = strlen(line.text);
    return line;
}

static void write_line(const log_line *line)
{
    for (size_t done = 0; done < line->size;) {
        const ssize_t size = write(STDERR_FILENO, line->text + done, line->size - done);

        if (size >= 0) {
            done += (size_t)size;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

// ---- The queue. Its lock is held ----

static void add(const log_line *line)
{
    for (size_t i = 0; i < line->size; i++) {
        queue.ring[queue.added++ % QUEUE_SIZE] = line->text[i];
    }
}

static void add_count_of_dropped(void)
{
    char message[128];

    snprintf(message, sizeof message, "%s lines were dropped, because the log was not being read",
             td_count_text((int64_t)queue.dropped).text);
    const log_line line = line_for(TD_LOG_WARNING, message);
    add(&line);
    queue.dropped = 0;
}

// The line stays in the ring until it is written.
static log_line oldest_line(void)
{
    log_line line = {.size = 0};

    do {
        line.text[line.size] = queue.ring[(queue.taken + line.size) % QUEUE_SIZE];
    } while (line.text[line.size++] != '\n');
    return line;
}

static void *write_queue(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "log");
    pthread_mutex_lock(&queue.lock);
    while (queue.taken < queue.added || !queue.is_closing) {
        if (queue.taken == queue.added) {
            pthread_cond_wait(&queue.changed, &queue.lock);
            continue;
        }
        const log_line line = oldest_line();

        pthread_mutex_unlock(&queue.lock);
        write_line(&line);
        pthread_mutex_lock(&queue.lock);
        queue.taken += line.size;
        if (queue.taken == queue.added && queue.dropped > 0) {
            add_count_of_dropped();
        }
        pthread_cond_broadcast(&queue.changed);
    }
    pthread_mutex_unlock(&queue.lock);
    return NULL;
}

// ---- The log ----

td_status td_log_open(td_error *error)
{
    struct stat stream;

    if (fstat(STDERR_FILENO, &stream) == 0 && S_ISREG(stream.st_mode)) {
        return TD_OK; // a file has no reader to wait for
    }
    pthread_mutex_init(&queue.lock, NULL);
    pthread_cond_init(&queue.changed, NULL);

    const int cause = pthread_create(&queue.writer, NULL, write_queue, NULL);
    queue.is_open = cause == 0;
    return queue.is_open ? TD_OK
                         : td_fail(error, TD_OUT_OF_MEMORY, "cannot start the log's thread: %s",
                                   strerror(cause));
}

void td_log_close(void)
{
    bool is_read = true;

    if (!queue.is_open) {
        return;
    }
    pthread_mutex_lock(&queue.lock);
    queue.is_closing = true;
    pthread_cond_broadcast(&queue.changed);
    while (queue.taken < queue.added && is_read) {
        struct timespec until;

        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += CLOSE_PATIENCE_S;
        is_read = pthread_cond_timedwait(&queue.changed, &queue.lock, &until) == 0;
    }
    pthread_mutex_unlock(&queue.lock);
    if (is_read) {
        pthread_join(queue.writer, NULL);
    }
}

void td_log_as(td_log_level level, const char *format, ...)
{
    char message[LONGEST_MESSAGE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    make_plain(message);

    const log_line line = line_for(level, message);
    if (!queue.is_open) {
        write_line(&line);
        return;
    }
    pthread_mutex_lock(&queue.lock);
    if (queue.dropped > 0 || queue.added - queue.taken + line.size > QUEUE_SIZE) {
        queue.dropped++;
    } else {
        add(&line);
        pthread_cond_broadcast(&queue.changed);
    }
    pthread_mutex_unlock(&queue.lock);
}
