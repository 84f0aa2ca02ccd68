// libedit does the editing. It draws on standard error, so that standard output has only answers.
#include "clients/cli/generate/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/core/alloc.h"

#define HISTORY_LINES 1000

struct td_line_editor {
    EditLine *line;
    History *history;
    const char *prompt;
};

static const char *prompt_of(EditLine *line)
{
    td_line_editor *editor;

    el_get(line, EL_CLIENTDATA, &editor);
    return editor->prompt;
}

td_line_editor *td_line_editor_open(void)
{
    td_line_editor *editor = TD_NEW(td_line_editor, 1);

    // Messages are UTF-8, and in another locale libedit would drop their characters.
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0) {
        setlocale(LC_CTYPE, "C.UTF-8");
    }
    if (!editor || !(editor->history = history_init()) ||
        !(editor->line = el_init("tensorctl", stdin, stderr, stderr))) {
        td_line_editor_close(editor);
        return NULL;
    }
    history(editor->history, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, prompt_of);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_BIND, "^I", "ed-insert", NULL);
    el_set(editor->line, EL_SIGNAL, 1);
    el_source(editor->line, NULL);
    return editor;
}

void td_line_editor_close(td_line_editor *editor)
{
    if (editor && editor->line) {
        el_end(editor->line);
    }
    if (editor && editor->history) {
        history_end(editor->history);
    }
    td_free(editor);
}

// With a handler, the signal only ends the read.
static void end_read(int signal_number)
{
    (void)signal_number;
}

// Adds a line without its ending, or returns false and says whether Ctrl-C was the cause.
static bool read_line(td_buffer *message, bool *is_interrupted, td_line_editor *editor)
{
    struct sigaction previous;
    int count;

    sigaction(SIGINT, &(struct sigaction){.sa_handler = end_read}, &previous);
    const char *line = el_gets(editor->line, &count);
    *is_interrupted = !line && count < 0 && errno == EINTR;
    sigaction(SIGINT, &previous, NULL);

    if (!line) {
        fputc('\n', stderr);
        return false;
    }
    td_buffer_append(message, line, strcspn(line, "\n"));
    if (line[0] != '\n') {
        history(editor->history, &(HistEvent){0}, H_ENTER, line);
    }
    return true;
}

static bool has_more_input(void)
{
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0;
}

bool td_read_message(td_buffer *message, td_line_editor *editor, const char *prompt)
{
    bool is_interrupted;

    td_buffer_truncate(message, 0);
    for (editor->prompt = prompt; read_line(message, &is_interrupted, editor);
         editor->prompt = "  ") {
        if (has_more_input()) {
            td_write(message, "\n");
        } else if (message->size > 0 && message->data[message->size - 1] == '\\') {
            message->data[message->size - 1] = '\n';
        } else {
            return true;
        }
    }
    td_buffer_truncate(message, is_interrupted ? 0 : message->size);
    return is_interrupted || message->size > 0;
}
