// Draws with ncurses, and gives the terminal back whatever ends or stops the process.
#include "clients/cli/top/screen.h"

#include <curses.h>
#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "clients/cli/commands.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

struct td_screen {
    td_screen_printer *paint;
    pthread_t thread;
    sigset_t signals; // those that the thread takes
    sigset_t former_mask;
    int signal_queue;
    int closing;

    pthread_mutex_t lock; // for what follows, and for ncurses
    SCREEN *terminal;
    json_t *document;
};

// ---- Drawing ----

// A line that is too long wraps, and the next one is written over its rest.
static void draw_rows(const char *text)
{
    for (int row = 0; row < LINES; row++) {
        td_text line = {text, strcspn(text, "\n")};

        text += line.size + (text[line.size] == '\n');
        if (row + 1 == LINES && row > 0 && *text) {
            line = td_text_from("(more in a larger window)");
        }
        move(row, 0);
        clrtobot();
        addnstr(line.data, (int)line.size);
    }
}

// Short of memory, it leaves the last picture.
static void draw(const td_screen *self)
{
    struct winsize window;
    char *text = NULL;
    size_t size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 &&
        is_term_resized(window.ws_row, window.ws_col)) {
        resize_term(window.ws_row, window.ws_col);
        clearok(curscr, true);
    }
    FILE *page = self->document ? open_memstream(&text, &size) : NULL;
    if (page) {
        self->paint(page, self->document, COLS);
        if (fclose(page) == 0 && text) {
            draw_rows(text);
        }
        free(text);
    }
    refresh();
}

// ---- The terminal ----

// A job in the background stops here until it has the terminal. It must not block signals by then,
// or `kill` could not end it.
static void wait_for_foreground(void)
{
    tcdrain(STDOUT_FILENO);
}

// ncurses's handlers would hide the signal that ended us, and cover only some, so ours replace
// them. A terminal that this system does not know is most likely a newer kind of xterm.
static SCREEN *start_curses(void)
{
    static const int handled[] = {SIGINT, SIGTERM, SIGTSTP, SIGWINCH};
    struct sigaction before[TD_COUNT(handled)];

    for (size_t i = 0; i < TD_COUNT(handled); i++) {
        sigaction(handled[i], NULL, &before[i]);
    }
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    terminal = terminal ? terminal : newterm("xterm", stdout, stdin);
    for (size_t i = 0; i < TD_COUNT(handled); i++) {
        sigaction(handled[i], &before[i], NULL);
    }
    if (terminal) {
        cbreak();
        curs_set(0);
        typeahead(-1);
    }
    return terminal;
}

// ---- The screen's thread ----

// Any signal but a change of size takes its usual course. If the process outlives it, as it does
// Ctrl-Z, the view returns.
static void take_signal(td_screen *self)
{
    struct signalfd_siginfo taken;

    if (read(self->signal_queue, &taken, sizeof taken) != sizeof taken) {
        return;
    }
    if (taken.ssi_signo == SIGWINCH) {
        draw(self);
        return;
    }
    endwin();
    pthread_sigmask(SIG_SETMASK, &self->former_mask, NULL);
    raise((int)taken.ssi_signo);
    wait_for_foreground();
    pthread_sigmask(SIG_BLOCK, &self->signals, NULL);
    draw(self);
}

// The keys end when the terminal hangs up.
static void take_keys(void)
{
    char keys[64];
    const ssize_t count = read(STDIN_FILENO, keys, sizeof keys);

    if (count < 0 && (errno == EINTR || errno == EAGAIN)) {
        return;
    }
    if (count <= 0 || memchr(keys, 'q', (size_t)count) || memchr(keys, 'Q', (size_t)count)) {
        endwin();
        _exit(count > 0 ? TD_EXIT_OK : TD_EXIT_FAILED);
    }
}

static void *attend(void *argument)
{
    td_screen *self = argument;
    struct pollfd watched[] = {
        {.fd = self->closing, .events = POLLIN},
        {.fd = self->signal_queue, .events = POLLIN},
        {.fd = isatty(STDIN_FILENO) ? STDIN_FILENO : -1, .events = POLLIN},
    };

    while (!watched[0].revents) {
        if (poll(watched, TD_COUNT(watched), -1) <= 0) {
            continue;
        }
        pthread_mutex_lock(&self->lock);
        if (watched[1].revents) {
            take_signal(self);
        } else if (watched[2].revents) {
            take_keys();
        }
        pthread_mutex_unlock(&self->lock);
    }
    return NULL;
}

// ---- The caller's thread ----

// All but the faults, which cannot wait, and those that keep a background job off the terminal.
static void choose_signals(sigset_t *signals)
{
    static const int others[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTTIN, SIGTTOU};

    sigfillset(signals);
    for (size_t i = 0; i < TD_COUNT(others); i++) {
        sigdelset(signals, others[i]);
    }
}

static void destroy(td_screen *self)
{
    if (self->terminal) {
        endwin();
        delscreen(self->terminal);
    }
    pthread_sigmask(SIG_SETMASK, &self->former_mask, NULL);
    pthread_mutex_destroy(&self->lock);
    if (self->signal_queue >= 0) {
        close(self->signal_queue);
    }
    if (self->closing >= 0) {
        close(self->closing);
    }
    json_decref(self->document);
    td_free(self);
}

td_status td_screen_open(td_screen **screen, td_screen_printer *paint, td_error *error)
{
    td_screen *self = TD_NEW(td_screen, 1);

    if (!self) {
        return td_fail_memory(error);
    }
    setlocale(LC_CTYPE, "C.UTF-8"); // as the view is UTF-8
    wait_for_foreground();

    self->paint = paint;
    choose_signals(&self->signals);
    pthread_sigmask(SIG_BLOCK, &self->signals, &self->former_mask);
    pthread_mutex_init(&self->lock, NULL);
    self->signal_queue = signalfd(-1, &self->signals, SFD_CLOEXEC | SFD_NONBLOCK);
    self->closing = eventfd(0, EFD_CLOEXEC);

    const bool has_queues = self->signal_queue >= 0 && self->closing >= 0;
    int cause = has_queues ? 0 : errno;

    if (cause == 0) {
        self->terminal = start_curses();
        cause = self->terminal ? pthread_create(&self->thread, NULL, attend, self) : ENOTSUP;
    }
    if (cause != 0) {
        destroy(self);
        return td_fail(error, TD_INTERNAL,
                       "cannot fill the terminal: %s. With --count, reports follow one another",
                       strerror(cause));
    }
    *screen = self;
    return TD_OK;
}

void td_screen_show(td_screen *screen, json_t *document)
{
    pthread_mutex_lock(&screen->lock);
    json_decref(screen->document);
    screen->document = json_incref(document);
    draw(screen);
    pthread_mutex_unlock(&screen->lock);
}

void td_screen_close(td_screen *screen)
{
    eventfd_write(screen->closing, 1);
    pthread_join(screen->thread, NULL);
    destroy(screen);
}
