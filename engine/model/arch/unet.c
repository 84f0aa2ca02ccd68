// Finds a U-Net's layers in a file by their names, and its settings in the file's metadata.
#include "engine/model/arch/unet.h"

#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "engine/files/allowed_paths.h"
#include "engine/model/arch/unet_fold.h"
#include "engine/model/checkpoint/fingerprint.h"
#include "engine/model/checkpoint/scan.h"
#include "kernels/ops/shapes/rules.h"

#define SUFFIX ".safetensors"
#define DEFAULT_EPSILON 1e-5

typedef struct {
    td_shards file;
    td_name_prefix prefix;
    void **data; // of each of its tensors, once that is taken
    td_stored_unet stored;
} reader;

// ---- Settings ----

static const char *setting(const reader *self, const char *key)
{
    return json_string_value(json_object_get(self->file.items->contents.metadata, key));
}

static td_status refuse_setting(const reader *self, const char *key, const char *expected,
                                td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "metadata: %s is '%.64s', expected %s", key,
                   setting(self, key), expected);
}

static td_status read_settings(reader *self, td_error *error)
{
    const char *upsample = setting(self, "upsample");
    const char *align_corners = setting(self, "align_corners");
    const char *eps = setting(self, "eps");
    char *end = NULL;

    if (upsample) {
        self->stored.net.upsampling = td_upsampling_named((td_text){upsample, strlen(upsample)});
        if (self->stored.net.upsampling == TD_NO_INTERPOLATION) {
            return refuse_setting(self, "upsample", "nearest, linear, bilinear or trilinear",
                                  error);
        }
    }
    if (align_corners) {
        self->stored.net.align_corners = strcasecmp(align_corners, "true") == 0;
        if (!self->stored.net.align_corners && strcasecmp(align_corners, "false") != 0) {
            return refuse_setting(self, "align_corners", "true or false", error);
        }
    }
    self->stored.epsilon = eps ? strtod(eps, &end) : DEFAULT_EPSILON;
    if (eps && (*end != '\0' || !isfinite(self->stored.epsilon) || self->stored.epsilon <= 0)) {
        return refuse_setting(self, "eps", "a positive number", error);
    }
    return TD_OK;
}

static td_status take_fingerprint(td_fingerprint *fingerprint, const reader *self, td_error *error)
{
    static const char *const keys[] = {"upsample", "align_corners", "eps"};
    td_fingerprint_part parts[TD_COUNT(keys)];
    size_t count = 0;

    for (size_t i = 0; i < TD_COUNT(keys); i++) {
        const char *value = setting(self, keys[i]);

        if (value) {
            parts[count++] = td_named_part(keys[i], (td_text){value, strlen(value)});
        }
    }
    return td_fingerprint_of(fingerprint, parts, count, &self->file, error);
}

// ---- Tensors ----

static const td_stored_tensor *find(const reader *self, const char *module, const char *part)
{
    char name[sizeof self->prefix + 64];

    snprintf(name, sizeof name, "%s%s.%s", self->prefix.text, module, part);
    return td_shards_find(&self->file, name);
}

static td_status read_data(void **data, reader *self, const td_stored_tensor *tensor,
                           td_error *error)
{
    *data = self->data[tensor - self->file.tensors] = td_alloc_raw(tensor->header->size, 1);
    return *data ? td_stored_read(tensor, *data, 0, tensor->header->size, error)
                 : td_fail_memory(error);
}

static td_status take(td_tensor *tensor, reader *self, const char *module, const char *part,
                      bool required, td_error *error)
{
    const td_stored_tensor *found = find(self, module, part);

    if (!found) {
        return required
                   ? td_fail(error, TD_INVALID_ARGUMENT, "it has no tensor %s.%s", module, part)
                   : TD_OK;
    }
    TD_TRY(td_check_weight_type(found, error));
    TD_TRY(td_check_finite(found, error));
    *tensor = (td_tensor){.dtype = found->header->dtype, .shape = td_stored_shape(found)};
    TD_TRY(td_check_shape(tensor->dtype, &tensor->shape, error));
    return read_data(&tensor->data, self, found, error);
}

static td_status take_norm(reader *self, int layer, const td_unet_place *place, td_error *error)
{
    td_stored_norm *norm = &self->stored.norms[layer];
    const int64_t channels = self->stored.net.layers[layer].weight.shape.dims[0];
    const struct {
        const char *name;
        td_tensor *tensor;
        bool required;
    } parts[] = {
        {"running_mean", &norm->mean, true},
        {"running_var", &norm->variance, true},
        {"weight", &norm->gamma, false},
        {"bias", &norm->beta, false},
    };
    char module[32];
    bool is_there = false;

    snprintf(module, sizeof module, "%s.%d.norm%d", place->goes_up ? "up" : "down", place->block,
             place->role == TD_UNET_CONV1 ? 1 : 2);
    for (size_t i = 0; i < TD_COUNT(parts); i++) {
        is_there |= find(self, module, parts[i].name) != NULL;
    }
    for (size_t i = 0; is_there && i < TD_COUNT(parts); i++) {
        TD_TRY(take(parts[i].tensor, self, module, parts[i].name, parts[i].required, error));
        if (td_check_vector(parts[i].tensor, parts[i].name, channels, error) != TD_OK) {
            return td_error_prefix(error, "%s", module);
        }
    }

    const td_stored_tensor *counter = find(self, module, "num_batches_tracked");
    void *unused;
    return counter ? read_data(&unused, self, counter, error) : TD_OK;
}

static bool has_level(const reader *self, int level)
{
    char module[32];

    snprintf(module, sizeof module, "down.%d.conv1", level);
    return find(self, module, "weight") != NULL;
}

static td_status find_depth(reader *self, td_error *error)
{
    if (!has_level(self, 0)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a file is read as a U-Net, and this has no tensor down.0.conv1.weight. For "
                       "a language model, give the folder that holds config.json and the weights");
    }
    while (has_level(self, self->stored.net.depth + 1)) {
        if (++self->stored.net.depth > TD_MAX_UNET_DEPTH) {
            return td_fail(error, TD_UNSUPPORTED, "a U-Net may be at most %d poolings deep",
                           TD_MAX_UNET_DEPTH);
        }
    }
    if (self->stored.net.depth > 0 && self->stored.net.upsampling == TD_NO_INTERPOLATION &&
        !find(self, "up.0.upsample", "weight")) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "it has no tensor up.0.upsample.weight. If the network interpolates, save "
                       "it with the metadata upsample: nearest or bilinear");
    }
    return TD_OK;
}

static td_status take_layers(reader *self, td_error *error)
{
    td_unet *net = &self->stored.net;

    for (int i = 0; i < td_unet_layer_count(net); i++) {
        const td_unet_place place = td_unet_place_of(net, i);

        TD_TRY(take(&net->layers[i].weight, self, place.name, "weight", true, error));
        TD_TRY(take(&net->layers[i].bias, self, place.name, "bias", false, error));
    }
    TD_TRY(td_unet_check(net, error));
    for (int i = 0; i < td_unet_layer_count(net); i++) {
        const td_unet_place place = td_unet_place_of(net, i);

        if (place.role == TD_UNET_CONV1 || place.role == TD_UNET_CONV2) {
            TD_TRY(take_norm(self, i, &place, error));
        }
    }

    // A network with more parts than these would give other results.
    for (size_t i = 0; i < self->file.tensor_count; i++) {
        if (!self->data[i]) {
            return td_fail(error, TD_UNSUPPORTED, "tensor %.200s has no place in this U-Net",
                           self->file.tensors[i].header->name);
        }
    }
    return TD_OK;
}

// ---- The file ----

static td_status read_network(td_unet *net, reader *self, td_dtype dtype, td_readers readers,
                              td_error *error)
{
    self->data = TD_NEW(void *, self->file.tensor_count);
    if (!self->data) {
        return td_fail_memory(error);
    }
    TD_TRY(read_settings(self, error));
    TD_TRY(
        td_find_name_prefix(&self->prefix, self->file.by_name, "", "down.0.conv1.weight", error));
    TD_TRY(find_depth(self, error));
    TD_TRY(td_scan_tensors(&self->file, NULL, readers, error));
    TD_TRY(take_layers(self, error));
    TD_TRY(td_shards_check_unchanged(&self->file, error));
    return td_unet_fold(net, &self->stored, dtype, error);
}

static td_status open_path(td_shards *file, const char *path, td_error *error)
{
    const char *slash = strrchr(path, '/');

    TD_TRY(td_allowed_paths_check_folder(path, error));

    char *folder = slash ? td_format("%.*s", (int)(slash - path), path) : td_format(".");
    const td_status status =
        folder ? td_shards_open_file(file, folder, slash ? slash + 1 : path, error)
               : td_fail_memory(error);
    td_free(folder);
    return status;
}

td_status td_unet_read(td_unet **net, td_fingerprint *fingerprint, const char *path, td_dtype dtype,
                       td_readers readers, td_error *error)
{
    reader self = {0};

    *net = TD_NEW(td_unet, 1);
    if (!*net) {
        return td_fail_memory(error);
    }

    td_status status = open_path(&self.file, path, error);
    if (status == TD_OK) {
        status = read_network(*net, &self, dtype, readers, error) == TD_OK
                     ? take_fingerprint(fingerprint, &self, error)
                     : td_error_prefix(error, "%s", path);
    }
    for (size_t i = 0; self.data && i < self.file.tensor_count; i++) {
        td_free(self.data[i]);
    }
    td_free(self.data);
    td_shards_close(&self.file);
    return status;
}

void td_unet_free(td_unet *net)
{
    for (int i = 0; net && i < TD_MAX_UNET_LAYERS; i++) {
        td_free(net->layers[i].weight.data);
        td_free(net->layers[i].bias.data);
    }
    td_free(net);
}

td_text td_without_unet_suffix(td_text name)
{
    const size_t size = strlen(SUFFIX);

    if (name.size > size && memcmp(name.data + name.size - size, SUFFIX, size) == 0) {
        name.size -= size;
    }
    return name;
}

bool td_is_unet_source(const char *source)
{
    const size_t size = strlen(source);
    struct stat facts;

    return td_without_unet_suffix((td_text){source, size}).size < size &&
           (stat(source, &facts) != 0 || !S_ISDIR(facts.st_mode));
}
