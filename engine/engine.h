// The engine: everything between a job and a kernel. This is the one header that server/ includes.
//
// One thread, the owner, makes every call here. Only open and close wait; the rest return at once,
// however busy the devices are.
#ifndef TD_ENGINE_H
#define TD_ENGINE_H

#include "engine/backend/cpu/host.h"
#include "engine/config.h"
#include "engine/info.h"
#include "engine/job.h"
#include "engine/running_clock.h"

typedef struct td_engine td_engine;

// ---- Opening and closing ----

// Opens the devices and loads every model on each. Call it before the process has other threads
// that read the environment.
td_status td_engine_open(td_engine **opened, const td_engine_config *config, td_error *error);

// Every submitted job must have finished. `wake` is not called after this returns.
void td_engine_close(td_engine *engine);

// ---- Running jobs ----

// An accepted job finishes exactly once, through td_engine_next. A refused one needs no release.
td_status td_engine_submit(td_engine *engine, td_job *job, td_error *error);

// Makes an unfinished job end soon with TD_CANCELLED, even if its last step has already run. It is
// too late for an unload, and for a tensor job that has changed a name: this returns false, and the
// job ends as usual.
bool td_engine_cancel(td_engine *engine, td_job *job);

// Whether a tensor job that has been cancelled may still read or write its client's shared memory.
bool td_job_uses_spans(const td_job *job);

// A paused job takes no more steps. If it has started, it keeps its memory. A client's tensor jobs
// wait behind a paused one, and also while many bytes of its results wait for td_engine_next.
void td_engine_pause(td_engine *engine, td_job *job, bool paused);

// The next job that has streamed more or has finished, or NULL. After a wake-up, call it until it
// returns NULL.
td_job *td_engine_next(td_engine *engine);

// Spins for at most this long while a tensor job is open, and returns whether td_engine_next has
// one. An owner with nothing else to do saves the time of falling asleep and being woken.
bool td_engine_await(td_engine *engine, int microseconds);

// Frees the result of a finished job.
void td_job_release(td_job *job);

// NULL while the engine is healthy. After a device fault, every open and later job on that device
// fails with this error, and only a new process can serve again.
const td_error *td_engine_failure(td_engine *engine);

// ---- Clients ----

// Marks the names that a call would have set as failed, in order with the client's tensor jobs. It
// is for every such call that did not become an accepted job, and copies its arguments. If it
// returns false, later calls could read stale values, so the client must be dropped.
bool td_engine_refuse(td_engine *engine, uint64_t client, td_name_kind kind, td_texts keep,
                      const td_error *error);

// Takes over a readable and writable mapping that cannot shrink, unless it fails. A GPU pins the
// parts that large transfers use.
td_status td_engine_share(td_engine *engine, uint64_t client, td_region **region, void *mapping,
                          size_t size, td_error *error);

// Unmaps the region once the jobs submitted so far have finished. No later one may use it.
void td_engine_unshare(td_engine *engine, td_region *region);

// Frees the client's tensors and graphs, and unshares its regions, once its jobs have finished. Its
// id is not used again. It costs next to nothing for a client that had none.
void td_engine_end_client(td_engine *engine, uint64_t client);

// ---- Vocabularies ----

// Keeps the language model that a job would find by this name for this task, so that its tokens can
// be spelled after the job has finished. An unload waits until it is let go.
td_status td_engine_hold(td_served **model, td_engine *engine, td_text name, td_model_task task,
                         td_error *error);
void td_engine_let_go(td_engine *engine, td_served *model);

// Whether a model of this name is not ready, but may be in a model folder. A hold job waits for it.
// Asking counts as a use of the model, since a tensor job shows the engine no other.
bool td_engine_must_wait(td_engine *engine, td_text name);

// The bytes that an id stands for, which may be part of a character. With no data if it has none.
td_text td_served_piece(const td_served *model, int32_t id);

// Whether the text of this call's reply has the token's bytes. By default, it lacks end tokens.
bool td_served_is_in_text(const td_served *model, const td_generate *call, int32_t id);

// ---- State ----

// Each returns false past the last index. Models come in the order of loading. Their strings last
// until the next job is submitted or returned, and a device's as long as the engine.
bool td_engine_device(td_engine *engine, size_t index, td_device_info *info);
bool td_engine_model(td_engine *engine, size_t index, td_model_info *info);

// Moves on from a line that is zeroed at first. Returns false after the last, and for a U-Net.
bool td_engine_plan(td_engine *engine, size_t model, size_t device, td_plan_line *line);

td_model_info td_served_info(const td_served *model);
td_engine_stats td_engine_get_stats(td_engine *engine);                      // of all devices
uint64_t td_engine_model_changes(td_engine *engine, td_model_change change); // since the start

// Why "auto" chose the CPU, or NULL if it did not.
const char *td_engine_fallback_reason(td_engine *engine);

// Why "auto" or "cuda" left some GPUs out, or NULL if it did not.
const char *td_engine_skipped_gpus(td_engine *engine);

#endif
