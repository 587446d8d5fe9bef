/* A report as one JSON object. docs/bench.md gives its form. */
#include "client/ctl/measure/report/report.h"
#include "proto/error.h"
#include "proto/message.h"

static int append(json_t *object, const char *key, json_t *value) {
    return json_array_append_new(json_object_get(object, key), value) < 0 ? fail_memory() : 0;
}

static json_t *describe_gpu(const struct report_gpu *gpu) {
    return json_pack("{s:s, s:s, s:b, s:o}", "id", gpu->id, "name", gpu->name, "mps", gpu->mps,
                     "link_bytes_per_second",
                     gpu->link_rate ? json_integer((json_int_t)gpu->link_rate) : json_null());
}

static int add_row(json_t *table, const struct sheet *sheet, const struct sheet_row *row) {
    json_t *entry = json_pack("{s:s, s:{}, s:[]}", "label", row->label, "values", "refused");

    TRY(append(table, "rows", entry));
    for (size_t column = 0; column < sheet->column_count; column++) {
        const char *name = sheet->form.columns[column];
        double value = row->values[column];
        TRY(field_set(json_object_get(entry, "values"), name,
                      isfinite(value) ? json_real(value) : json_null()));
        if (row->refused[column])
            TRY(append(entry, "refused", json_string(name)));
    }
    return 0;
}

static int add_sheet(json_t *tables, const struct sheet *sheet) {
    json_t *table = json_pack("{s:s, s:s, s:s, s:[]}", "title", sheet->form.title, "unit",
                              sheet->form.unit, "row_heading", sheet->form.row_heading, "rows");

    TRY(field_set(tables, sheet->form.name, table));
    for (size_t row = 0; row < sheet->row_count; row++)
        TRY(add_row(table, sheet, &sheet->rows[row]));
    return 0;
}

int report_print_json(FILE *out, const struct report *report) {
    AUTO_JSON json_t *all = json_pack("{s:s, s:[], s:{}, s:[]}", "version", GPUSTAGE_VERSION,
                                      "gpus", "tables", "advice");

    for (size_t i = 0; i < report->gpu_count; i++)
        TRY(append(all, "gpus", describe_gpu(&report->gpus[i])));
    for (size_t i = 0; i < report->sheet_count; i++)
        TRY(add_sheet(json_object_get(all, "tables"), &report->sheets[i]));
    for (size_t i = 0; i < report->advice_count; i++)
        TRY(append(all, "advice", json_string(report->advice[i])));
    if (json_dumpf(all, out, JSON_INDENT(2) | JSON_REAL_PRECISION(5)) < 0)
        return fail_errno("cannot write the report");
    fputc('\n', out);
    return 0;
}
