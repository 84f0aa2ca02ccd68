// The thread that reads a corpus.
#include "clients/cli/corpus/corpus.h"

#include <locale.h>
#include <signal.h>

#include "clients/cli/corpus/text/text_file.h"
#include "clients/cli/corpus/unpack.h"

td_status td_corpus_open(td_corpus *corpus, const td_corpus_options *options,
                         const char *const *outputs, td_error *error)
{
    const td_strings *paths = &options->paths;

    corpus->options = options;
    if (options->text) {
        corpus->name = "the text";
        return TD_OK;
    }
    corpus->name = paths->count > 1                                         ? "the corpus"
                   : paths->count == 1 && strcmp(paths->items[0], "-") != 0 ? paths->items[0]
                                                                            : "standard input";
    return td_corpus_files_list(&corpus->files, options, outputs, error);
}

static td_status read_all(td_corpus *corpus, td_reading *reading, td_error *error)
{
    const td_corpus_files *files = &corpus->files;

    if (corpus->options->text) {
        return td_read_argument(reading, corpus->options->text, error);
    }
    for (size_t i = 0; i < files->count; i++) {
        TD_TRY(
            td_unpack_file(reading, &corpus->command, &files->items[i], files->is_several, error));
        reading->earlier_bytes += files->items[i].size;
    }
    return TD_OK;
}

static void *run_reader(void *context)
{
    td_corpus *corpus = context;
    td_reading reading = {corpus->options, corpus->longest, .handoff = &corpus->handoff};
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL); // for the names in archives
    td_error ending;

    uselocale(utf8);
    ending.status = read_all(corpus, &reading, &ending);
    td_handoff_end(&corpus->handoff, &ending);
    td_reading_free(&reading);
    if (utf8) {
        uselocale(LC_GLOBAL_LOCALE);
        freelocale(utf8);
    }
    return NULL;
}

td_status td_corpus_start(td_corpus *corpus, size_t longest, td_error *error)
{
    sigset_t interrupt;
    sigset_t before;

    corpus->longest = longest;
    TD_TRY(td_handoff_init(&corpus->handoff, error));

    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_BLOCK, &interrupt, &before);
    const int cause = pthread_create(&corpus->thread, NULL, run_reader, corpus);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (cause != 0) {
        td_handoff_free(&corpus->handoff);
        return td_fail(error, TD_INTERNAL, "cannot start to read: %s", strerror(cause));
    }
    corpus->is_started = true;
    return TD_OK;
}

td_status td_corpus_next(td_read *read, td_document **document, td_corpus *corpus, bool is_idle,
                         td_error *error)
{
    return td_handoff_take(read, document, &corpus->handoff, is_idle, error);
}

void td_corpus_stop(td_corpus *corpus)
{
    if (corpus->is_started) {
        td_handoff_stop(&corpus->handoff);
        pthread_join(corpus->thread, NULL);
        td_handoff_free(&corpus->handoff);
        corpus->is_started = false;
    }
}

void td_corpus_close(td_corpus *corpus)
{
    td_corpus_stop(corpus);
    td_corpus_files_free(&corpus->files);
    td_buffer_free(&corpus->command);
}
