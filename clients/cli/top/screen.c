// Borrows the terminal, draws on it, and gives it back.
#include "clients/cli/top/screen.h"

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
#include <wchar.h>

#include "clients/cli/commands.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define ENTER "\033[?1049h\033[?25l" // the alternate screen, with no cursor
#define LEAVE "\033[?25h\033[?1049l"
#define CLEAR_ROW "\033[%d;1H\033[2K"

struct td_screen {
    td_screen_printer *paint;
    pthread_t thread;
    sigset_t signals; // those that the thread takes
    sigset_t former_mask;
    int signal_queue;
    int closing;

    pthread_mutex_t lock; // for what follows, and for stdout
    struct termios former_modes;
    json_t *document;
};

// ---- Drawing ----

static void print_clipped(td_text line, int columns)
{
    while (line.size > 0) {
        const td_character next = td_take_character(&line);
        const int width = wcwidth((wchar_t)next.code);
        if ((columns -= next.is_plain && width >= 0 ? width : 1) < 0) {
            return;
        }
        fwrite(next.shown.data, 1, next.shown.size, stdout);
    }
}

static void print_rows(const char *text, int rows, int columns)
{
    for (int row = 1; row <= rows; row++) {
        td_text line = {text, strcspn(text, "\n")};
        text += line.size + (text[line.size] == '\n');
        if (row == rows && row > 1 && *text) {
            line = td_text_from("(more in a larger window)");
        }
        printf(CLEAR_ROW, row);
        print_clipped(line, columns);
    }
}

// Short of memory, it leaves the last picture.
static void draw(const td_screen *self)
{
    struct winsize window;
    char *text = NULL;
    size_t size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || !window.ws_row || !window.ws_col) {
        window = (struct winsize){.ws_row = 24, .ws_col = 80};
    }
    FILE *page = self->document ? open_memstream(&text, &size) : NULL;
    if (page) {
        self->paint(page, self->document, window.ws_col);
        if (fclose(page) == 0 && text) {
            print_rows(text, window.ws_row, window.ws_col);
        }
        free(text);
    }
    fflush(stdout);
}

// ---- The terminal ----

// A job in the background stops here until it has the terminal. It must not block signals by then,
// or `kill` could not end it.
static void wait_for_foreground(void)
{
    tcdrain(STDOUT_FILENO);
}

static void enter(td_screen *self)
{
    tcgetattr(STDOUT_FILENO, &self->former_modes);

    struct termios modes = self->former_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
    fputs(ENTER, stdout);
    draw(self);
}

static void leave(const td_screen *self)
{
    fputs(LEAVE, stdout);
    fflush(stdout);
    tcsetattr(STDOUT_FILENO, TCSANOW, &self->former_modes);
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
    leave(self);
    pthread_sigmask(SIG_SETMASK, &self->former_mask, NULL);
    raise((int)taken.ssi_signo);
    wait_for_foreground();
    pthread_sigmask(SIG_BLOCK, &self->signals, NULL);
    enter(self);
}

// The keys end when the terminal hangs up.
static void take_keys(const td_screen *self)
{
    char keys[64];
    const ssize_t count = read(STDIN_FILENO, keys, sizeof keys);

    if (count < 0 && (errno == EINTR || errno == EAGAIN)) {
        return;
    }
    if (count <= 0 || memchr(keys, 'q', (size_t)count) || memchr(keys, 'Q', (size_t)count)) {
        leave(self);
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
            take_keys(self);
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
    static char picture[1 << 16]; // so that one write holds a whole one, and nothing flickers
    td_screen *self = TD_NEW(td_screen, 1);

    if (!self) {
        return td_fail_memory(error);
    }
    setvbuf(stdout, picture, _IOFBF, sizeof picture);
    setlocale(LC_CTYPE, "C.UTF-8"); // for wcwidth
    wait_for_foreground();

    self->paint = paint;
    choose_signals(&self->signals);
    pthread_sigmask(SIG_BLOCK, &self->signals, &self->former_mask);
    pthread_mutex_init(&self->lock, NULL);
    self->signal_queue = signalfd(-1, &self->signals, SFD_CLOEXEC | SFD_NONBLOCK);
    self->closing = eventfd(0, EFD_CLOEXEC);

    pthread_mutex_lock(&self->lock);
    const bool has_queues = self->signal_queue >= 0 && self->closing >= 0;
    const int cause = has_queues ? pthread_create(&self->thread, NULL, attend, self) : errno;
    const bool has_thread = has_queues && cause == 0;
    if (has_thread) {
        enter(self);
    }
    pthread_mutex_unlock(&self->lock);

    if (!has_thread) {
        destroy(self);
        return td_fail(error, TD_INTERNAL, "cannot watch the terminal: %s", strerror(cause));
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
    leave(screen);
    destroy(screen);
}
