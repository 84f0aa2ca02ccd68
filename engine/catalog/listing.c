// Copies what is known of each model into one block, which outlasts the models.
#include "engine/catalog/listing.h"

#include "proto/core/alloc.h"

// With no `models`, it only measures.
typedef struct {
    td_listed_model *models;
    size_t count;
    char *strings;
    size_t size; // of those
} listing;

static const char *keep(listing *self, const char *text)
{
    const size_t size = strlen(text) + 1;
    const char *kept = self->models ? memcpy(self->strings + self->size, text, size) : NULL;

    self->size += size;
    return kept;
}

static void add(listing *self, td_listed_model model)
{
    model.name = keep(self, model.name);
    model.source = keep(self, model.source);
    if (self->models) {
        self->models[self->count] = model;
    }
    self->count++;
}

static void add_all(listing *self, const td_catalog *catalog)
{
    for (size_t i = 0; i < catalog->snapshot->count; i++) {
        const td_model_info model = td_model_describe(&catalog->snapshot->models[i]->model);

        add(self, (td_listed_model){model.name, model.source, model.architecture, model.tasks,
                                    model.context, .is_loaded = true});
    }
    for (size_t i = 0; i < catalog->index.count; i++) {
        const td_folder_model *model = &catalog->index.models[i];
        const td_folder_summary *summary = &model->summary;

        if (summary->architecture &&
            !td_snapshot_called(catalog->snapshot, (td_text){model->name, strlen(model->name)})) {
            add(self, (td_listed_model){model->name, model->source, summary->architecture,
                                        summary->tasks, summary->context, .is_loaded = false});
        }
    }
}

td_status td_list_models(td_task *task, const td_catalog *catalog, td_error *error)
{
    listing measured = {0};

    add_all(&measured, catalog);

    td_listed_model *models = td_alloc(1, measured.count * sizeof *models + measured.size);
    if (!models) {
        return td_fail_memory(error);
    }
    add_all(&(listing){models, .strings = (char *)(models + measured.count)}, catalog);
    task->result.models = task->models = models;
    task->result.count = measured.count;
    return TD_OK;
}
