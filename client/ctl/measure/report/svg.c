/* A report as one SVG picture, with a chart for each sheet. */
#include <string.h>

#include "client/ctl/measure/report/report.h"

#define CHARTS_ACROSS 2
#define CHART_WIDTH 560
#define CHART_HEIGHT 340
#define HEADING_HEIGHT 44

/* The plot within a chart. Bars lie on their side, and leave room for labels at both ends. */
#define PLOT_TOP 68.0
#define PLOT_BOTTOM 284.0
#define PLOT_LEFT 64.0
#define PLOT_RIGHT 536.0
#define BARS_LEFT 184.0
#define BARS_RIGHT 500.0
#define MARGIN 20.0
#define LETTER_WIDTH 6.2
#define ROW_LABELS_MAX 10

/* These stay apart under the common kinds of colour blindness. */
static const char *const colours[SHEET_COLUMNS_MAX] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                       "#555555"};

/* Of the values, or on a logarithmic axis of their exponents. */
struct axis {
    bool logarithmic;
    double least, step;
    int steps;
};

static void put_text(FILE *out, double x, double y, const char *attributes, const char *text) {
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, attributes);
    for (; *text; text++)
        if (strchr("<>&", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    fputs("</text>\n", out);
}

static void put_box(FILE *out, double x, double y, double width, double height, size_t column) {
    fprintf(out, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"/>\n", x, y,
            width, height, colours[column]);
}

static void put_rule(FILE *out, double x1, double y1, double x2, double y2) {
    fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"#ddd\"/>\n", x1, y1, x2, y2);
}

static struct axis choose_axis(const struct sheet *sheet) {
    enum chart chart = sheet->form.chart;
    double least = INFINITY;
    double most = 0;

    for (size_t row = 0; row < sheet->row_count; row++)
        for (size_t column = 0; column < sheet->column_count; column++) {
            double value = sheet->rows[row].values[column];
            least = value > 0 ? fmin(least, value) : least;
            most = fmax(most, value);
        }
    if (most == 0)
        return (struct axis){.step = 1, .steps = 1};
    if (chart == CHART_LOG_LINES || chart == CHART_LOG_STEPS) {
        /* A histogram's smallest step must stand clear of the floor, which stands for none. */
        double first = floor(log10(chart == CHART_LOG_STEPS ? least / 2 : least));
        return (struct axis){true, first, 1, (int)fmax(ceil(log10(most)) - first, 1)};
    }
    double unit = pow(10, floor(log10(most)));
    double step = most > 5 * unit ? 2 * unit : most > 2 * unit ? unit : unit / 2;
    return (struct axis){.step = step, .steps = (int)ceil(most / step)};
}

/* From 0 at the axis's start to 1 at its end. */
static double along(const struct axis *axis, double value) {
    double scaled = axis->logarithmic ? log10(value) : value;
    return fmax((scaled - axis->least) / (axis->step * axis->steps), 0);
}

static struct digits_text tick_text(const struct axis *axis, int tick) {
    double scaled = axis->least + tick * axis->step;
    struct digits_text figure;

    snprintf(figure.text, sizeof figure.text, "%.8g", axis->logarithmic ? pow(10, scaled) : scaled);
    return figure;
}

static double row_width(const struct sheet *sheet) {
    return (PLOT_RIGHT - PLOT_LEFT) / (double)sheet->row_count;
}

static double row_x(const struct sheet *sheet, size_t row) {
    return PLOT_LEFT + ((double)row + 0.5) * row_width(sheet);
}

static double value_y(const struct axis *axis, double value) {
    return PLOT_BOTTOM - along(axis, value) * (PLOT_BOTTOM - PLOT_TOP);
}

/* A missing figure leaves a break. */
static void draw_line(FILE *out, const struct sheet *sheet, const struct axis *axis,
                      size_t column) {
    bool steps = sheet->form.chart == CHART_LOG_STEPS;
    double half = steps ? row_width(sheet) / 2 : 0;
    char command = 'M';

    fprintf(out, "<path fill=\"none\" stroke=\"%s\" stroke-width=\"2\" d=\"", colours[column]);
    for (size_t row = 0; row < sheet->row_count; row++) {
        double value = sheet->rows[row].values[column];
        if (!isnan(value))
            fprintf(out, "%c%.1f %.1fh%.1f", command, row_x(sheet, row) - half,
                    value_y(axis, value), 2 * half);
        command = isnan(value) ? 'M' : 'L';
    }
    fputs("\"/>\n", out);
    for (size_t row = 0; row < sheet->row_count && !steps; row++)
        if (!isnan(sheet->rows[row].values[column]))
            fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\" fill=\"%s\"/>\n",
                    row_x(sheet, row), value_y(axis, sheet->rows[row].values[column]),
                    colours[column]);
}

static void draw_lines(FILE *out, const struct sheet *sheet, const struct axis *axis) {
    for (int tick = 0; tick <= axis->steps; tick++) {
        double y = PLOT_BOTTOM - tick * (PLOT_BOTTOM - PLOT_TOP) / axis->steps;
        put_rule(out, PLOT_LEFT, y, PLOT_RIGHT, y);
        put_text(out, PLOT_LEFT - 6, y + 4, "text-anchor=\"end\"", tick_text(axis, tick).text);
    }
    /* A histogram's rows are named by their upper edge. */
    double shift = sheet->form.chart == CHART_LOG_STEPS ? row_width(sheet) / 2 : 0;
    for (size_t row = 0; row < sheet->row_count; row += divide_up(sheet->row_count, ROW_LABELS_MAX))
        put_text(out, row_x(sheet, row) + shift, PLOT_BOTTOM + 18, "text-anchor=\"middle\"",
                 sheet->rows[row].label);
    put_text(out, (PLOT_LEFT + PLOT_RIGHT) / 2, PLOT_BOTTOM + 36,
             "text-anchor=\"middle\" fill=\"#666\"", sheet->form.row_heading);
    for (size_t column = 0; column < sheet->column_count; column++)
        draw_line(out, sheet, axis, column);
}

static void draw_bars(FILE *out, const struct sheet *sheet, const struct axis *axis) {
    double pitch = (PLOT_BOTTOM + 14 - PLOT_TOP) / (double)sheet->row_count;
    double height = fmin(0.8 * pitch / (double)sheet->column_count, 18);

    for (int tick = 0; tick <= axis->steps; tick++) {
        double x = BARS_LEFT + tick * (BARS_RIGHT - BARS_LEFT) / axis->steps;
        put_rule(out, x, PLOT_TOP, x, PLOT_BOTTOM + 14);
        put_text(out, x, PLOT_BOTTOM + 30, "text-anchor=\"middle\"", tick_text(axis, tick).text);
    }
    for (size_t number = 0; number < sheet->row_count; number++) {
        const struct sheet_row *row = &sheet->rows[number];
        double middle = PLOT_TOP + ((double)number + 0.5) * pitch;
        put_text(out, BARS_LEFT - 8, middle + 4, "text-anchor=\"end\"", row->label);

        for (size_t column = 0; column < sheet->column_count; column++) {
            double value = row->values[column];
            double y = middle + ((double)column - (double)sheet->column_count / 2) * height;
            double length = along(axis, value) * (BARS_RIGHT - BARS_LEFT);
            put_box(out, BARS_LEFT, y, length, height - 1, column);
            if (!isnan(value) || row->refused[column])
                put_text(out, BARS_LEFT + length + 4, y + height / 2 + 3, "font-size=\"10\"",
                         row->refused[column] ? "refused" : DIGITS(value));
        }
    }
}

static void draw_chart(FILE *out, const struct sheet *sheet) {
    struct axis axis = choose_axis(sheet);
    char title[256];
    double x = MARGIN;

    snprintf(title, sizeof title, "%s (%s)", sheet->form.title, sheet->form.unit);
    put_text(out, MARGIN, 24, "font-size=\"13\" font-weight=\"bold\"", title);
    for (size_t column = 0; column < sheet->column_count; column++) {
        put_box(out, x, 39, 10, 10, column);
        put_text(out, x + 14, 48, "", sheet->form.columns[column]);
        x += 30 + LETTER_WIDTH * (double)strlen(sheet->form.columns[column]);
    }
    (sheet->form.chart == CHART_BARS ? draw_bars : draw_lines)(out, sheet, &axis);
}

void report_print_svg(FILE *out, const struct report *report) {
    size_t width = MIN(report->sheet_count, CHARTS_ACROSS) * CHART_WIDTH;
    size_t height = HEADING_HEIGHT + divide_up(report->sheet_count, CHARTS_ACROSS) * CHART_HEIGHT;
    char heading[256];

    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%zu\" "
            "viewBox=\"0 0 %zu %zu\" font-family=\"sans-serif\" font-size=\"11\" fill=\"#222\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
            width, height, width, height);
    snprintf(heading, sizeof heading, "gpustagectl bench on %s%s", report->gpus[0].name,
             report->gpus[0].mps ? ", under MPS" : "");
    put_text(out, MARGIN, 30, "font-size=\"17\"", heading);
    for (size_t i = 0; i < report->sheet_count; i++) {
        fprintf(out, "<g transform=\"translate(%zu %zu)\">\n", i % CHARTS_ACROSS * CHART_WIDTH,
                HEADING_HEIGHT + i / CHARTS_ACROSS * CHART_HEIGHT);
        draw_chart(out, &report->sheets[i]);
        fputs("</g>\n", out);
    }
    fputs("</svg>\n", out);
}
