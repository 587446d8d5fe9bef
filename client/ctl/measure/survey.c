#include "client/ctl/measure/survey.h"

#include <glob.h>
#include <limits.h>
#include <string.h>

#include "proto/error.h"
#include "proto/message.h"
#include "proto/text.h"

struct survey {
    const char *list; /* the command line's, which a fork has too */
    char runtime_dir[PATH_MAX];
    size_t count;
    struct report_gpu gpus[CREW_MAX];
};

static int add_gpu(struct survey *survey, const char *name) {
    AUTO(device_close) struct device *device = NULL;

    if (survey->count == CREW_MAX)
        return fail(-EINVAL, "--gpu names more than %d GPUs", CREW_MAX);
    TRY(device_open(name, &device));
    struct report_gpu *gpu = &survey->gpus[survey->count++];
    *gpu = (struct report_gpu){.is_host = device->is_host,
                               .mps = device->mps,
                               .link_rate = device->is_host ? 0 : device->link_rate};
    snprintf(gpu->id, sizeof gpu->id, "%s", device->id);
    text_escape(gpu->name, sizeof gpu->name, device->name);
    return 0;
}

static int add_all(struct survey *survey) {
    for (char index[8] = "0"; survey->count < CREW_MAX;) {
        int r = add_gpu(survey, index);
        if (r < 0 && !survey->count)
            return fail_in(r, "no GPU to measure (--gpu host runs without one)");
        if (r < 0)
            return r == -ENODEV ? 0 : r;
        snprintf(index, sizeof index, "%zu", survey->count);
    }
    return 0;
}

static int identify_job(struct worker *worker, void *shared) {
    struct survey *survey = shared;
    char *rest;

    if (!survey->list)
        return add_all(survey);
    AUTO_FREE char *list = strdup(survey->list);
    if (!list)
        return fail_memory();
    for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
        TRY(add_gpu(survey, name));
    return survey->count ? 0 : fail(-EINVAL, "--gpu names no GPU");
}

int survey_gpus(const char *list, struct report *report, struct crew **out) {
    AUTO(crew_free) struct crew *crew = NULL;

    TRY(crew_create("host", NULL, &crew));
    struct survey *survey = crew_share(crew, sizeof *survey);
    survey->list = list;
    TRY(crew_run(crew, 0, identify_job));
    report->gpu_count = survey->count;
    memcpy(report->gpus, survey->gpus, sizeof report->gpus);

    TRY(crew_create(report->gpus[0].id, NULL, out));
    for (unsigned i = 0; i < report->gpu_count; i++)
        crew_place(*out, i, report->gpus[i].id);
    return 0;
}

static bool is_measured(const struct survey *survey, const char *id) {
    for (size_t i = 0; i < survey->count; i++)
        if (strcmp(survey->gpus[i].id, id) == 0)
            return true;
    return false;
}

static int check_feeds(gpustage *connection) {
    AUTO_FREE char *reply = NULL;
    json_t *feed;
    size_t i;

    TRY(gpustage_request(connection, "{\"op\": \"status\"}", &reply));
    AUTO_JSON json_t *status = json_loads(reply, 0, NULL);
    json_array_foreach(json_object_get(status, "feeds"), i, feed)
        if (json_is_true(json_object_get(feed, "run_open")) ||
            json_is_true(json_object_get(feed, "has_producer")))
            return fail(-EBUSY, "feed %s is live",
                        json_string_value(json_object_get(feed, "name")));
    return 0;
}

static int check_daemon(const struct survey *survey, const char *directory) {
    gpustage *connection = NULL;

    if (!directory || !*directory)
        return 0;
    int r = gpustage_connect(directory, &connection);
    if (r == 0 && is_measured(survey, gpustage_gpu_id(connection)))
        r = check_feeds(connection);
    gpustage_disconnect(connection);
    if (r < 0 && r != -ECONNREFUSED)
        return fail_in(r, "bench could make the daemon in %s lose pages (--force runs it anyway)",
                       directory);
    return 0;
}

static int check_job(struct worker *worker, void *shared) {
    const struct survey *survey = shared;
    glob_t services = {0};
    int r = 0;

    TRY(check_daemon(survey, survey->runtime_dir));
    TRY(check_daemon(survey, getenv("GPUSTAGE_RUNTIME_DIR")));
    glob("{" DEFAULT_RUNTIME_DIR "," DEFAULT_RUNTIME_DIR "-*}", GLOB_BRACE, NULL, &services);
    for (size_t i = 0; i < services.gl_pathc && r == 0; i++)
        r = check_daemon(survey, services.gl_pathv[i]);
    globfree(&services);
    return r;
}

int survey_check_unused(struct crew *crew, const struct report *report, const char *runtime_dir) {
    struct survey *survey = crew_share(crew, sizeof *survey);

    snprintf(survey->runtime_dir, sizeof survey->runtime_dir, "%s", runtime_dir ? runtime_dir : "");
    survey->count = report->gpu_count;
    memcpy(survey->gpus, report->gpus, sizeof survey->gpus);
    return crew_run(crew, 0, check_job);
}
