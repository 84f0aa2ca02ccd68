// Makes a new index of the model folders whenever it is asked.
#include "engine/catalog/scanner.h"

#include "engine/model/chat.h"
#include "engine/model/open.h"

static td_status summarize_open(td_folder_summary *summary, const td_loader *loader,
                                const td_model *model, td_error *error)
{
    const uint32_t tasks = td_model_tasks(model);
    bool chats = tasks >> TD_TASK_GENERATE & 1;

    if (chats && !td_loader_chat_template(loader, model)) {
        TD_TRY(td_model_has_template(&chats, model, error));
    }
    summary->architecture = model->architecture;
    summary->context = td_pool_cap_context(loader->pool, model);
    if (model->embedder.max_length > 0) {
        summary->context = TD_MIN(summary->context, model->embedder.max_length);
    }
    summary->tasks = tasks | (chats ? 1u << TD_TASK_CHAT : 0);
    return TD_OK;
}

// A model that cannot be opened has only a stamp. This fails only for a cause that may pass.
static td_status summarize(td_folder_model *found, const td_loader *loader, td_error *error)
{
    const td_stamp stamp = td_stamp_of(found->source);
    td_error cause;
    td_model model;

    if (stamp != TD_NO_STAMP && stamp == found->summary.stamp) {
        return TD_OK;
    }
    found->summary = (td_folder_summary){.stamp = stamp};

    td_status status =
        td_model_open(&model, (td_model_source){found->name, found->source}, loader->dtype, &cause);
    if (status == TD_OK) {
        status = summarize_open(&found->summary, loader, &model, &cause);
    }
    td_model_close(&model);
    if (!td_may_pass(status)) {
        return TD_OK;
    }
    *error = cause;
    return status;
}

static td_status scan(td_scanner *scanner, td_error *error)
{
    const td_allowed_paths *folders = &scanner->loader->allowed[TD_FROM_FOLDER];

    TD_TRY(td_folder_index_read(&scanner->found, folders->folders, folders->count, error));
    for (size_t i = 0; i < scanner->found.count; i++) {
        td_folder_model *model = &scanner->found.models[i];
        const td_folder_model *known =
            td_folder_index_find(scanner->known, (td_text){model->name, strlen(model->name)});

        if (known) {
            model->summary = known->summary;
        }
        if (scanner->summarizes) {
            TD_TRY(summarize(model, scanner->loader, error));
        }
    }
    return TD_OK;
}

static void *run(void *argument)
{
    td_scanner *scanner = argument;
    td_exchange *exchange = &scanner->loader->pool->exchange;

    pthread_setname_np(pthread_self(), "scanner");
    td_allowed_paths_enter(&scanner->loader->allowed[TD_FROM_FOLDER]);
    for (td_task *task; (task = td_exchange_receive(exchange, &scanner->inbox, TD_FOREVER));) {
        if (scan(scanner, &task->error) != TD_OK) {
            td_folder_index_free(&scanner->found);
        }
        td_exchange_finish(exchange, task);
    }
    return NULL;
}

td_status td_scanner_start(td_scanner *scanner, const td_loader *loader,
                           const td_folder_index *known, td_error *error)
{
    if (loader->allowed[TD_FROM_FOLDER].count == 0) {
        return TD_OK;
    }
    *scanner = (td_scanner){.loader = loader, .known = known};
    td_inbox_init(&scanner->inbox, false);
    if (pthread_create(&scanner->thread, NULL, run, scanner) != 0) {
        td_inbox_destroy(&scanner->inbox);
        return td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for the model folder");
    }
    scanner->started = true;
    return TD_OK;
}

void td_scanner_stop(td_scanner *scanner)
{
    if (scanner->started) {
        td_inbox_close(&scanner->loader->pool->exchange, &scanner->inbox);
        pthread_join(scanner->thread, NULL);
        td_inbox_destroy(&scanner->inbox);
        td_folder_index_free(&scanner->found);
    }
}

void td_scanner_send(td_scanner *scanner, td_task *task, bool summarizes)
{
    scanner->summarizes = summarizes;
    td_exchange_send(&scanner->loader->pool->exchange, &scanner->inbox, task);
}
