/* From daily readings to the features. */

$constants

typedef struct {
    double low, high, knee; /* With a knee, the range is linear below it and logarithmic above. */
    int bins;
} Range;

$ranges

/* From a household's first reading to its last. */
typedef struct {
    const float *kwh;
    int days, first_weekday;
    double readings, mean_kwh;
} Span;

typedef struct {
    double total;
    int count;
} Mean;

static void add(Mean *mean, double value)
{
    mean->total += value;
    mean->count++;
}

static double of(Mean mean) { return mean.count ? mean.total / mean.count : 0.0; }

static double contrast(double kwh, double other_kwh) { return (kwh - other_kwh) / (kwh + other_kwh + IDLE_KWH); }

static double contrast_of(const Mean parts[2])
{
    return parts[0].count && parts[1].count ? contrast(of(parts[1]), of(parts[0])) : 0.0;
}

static int is_read(const Span *span, int day)
{
    return day >= 0 && day < span->days && span->kwh[day] >= -FLT_MAX && span->kwh[day] <= FLT_MAX;
}

static double kwh_on(const Span *span, int day) /* 0 in a gap. */
{
    if (!is_read(span, day) || span->kwh[day] < (float)SAME_KWH)
        return 0.0;
    return span->kwh[day] > (float)MAX_KWH ? MAX_KWH : (double)span->kwh[day];
}

static Mean mean_over(const Span *span, int first, int stop)
{
    Mean mean = {0.0, 0};
    for (int day = first; day < stop; day++)
        if (is_read(span, day))
            add(&mean, kwh_on(span, day));
    return mean;
}

static int is_near_multiple(double kwh, double per_kwh)
{
    return magnitude(kwh - (double)(int32_t)(kwh * per_kwh + 0.5) / per_kwh) < SAME_KWH;
}

static void sort(float *values, int count) /* Shell's method, with Knuth's gaps. */
{
    int gap = 1;
    while (gap < count / 9)
        gap = 3 * gap + 1;
    for (; gap; gap /= 3)
        for (int i = gap; i < count; i++) {
            const float value = values[i];
            int at = i;
            for (; at >= gap && values[at - gap] > value; at -= gap)
                values[at] = values[at - gap];
            values[at] = value;
        }
}

static double percentile(const float *ordered, int count, int percent)
{
    return count ? (double)ordered[((long)(count - 1) * percent + 50) / 100] : 0.0;
}

static void measure_levels(const Span *span, float *ordered, double *found)
{
    const double usual_kwh = span->mean_kwh + IDLE_KWH;
    Mean squares = {0.0, 0}, repeats = {0.0, 0};
    int count = 0, idle = 0;
    for (int day = 0; day < span->days; day++)
        if (is_read(span, day)) {
            const double kwh = kwh_on(span, day);
            add(&squares, (kwh - span->mean_kwh) * (kwh - span->mean_kwh));
            ordered[count++] = (float)kwh;
            idle += kwh == 0.0;
        }
    sort(ordered, count);
    for (int i = idle ? idle : 1; i < count; i++)
        add(&repeats, ordered[i] - ordered[i - 1] < (float)SAME_KWH);
    found[MEAN_LEVEL] = span->mean_kwh;
    found[MEDIAN_LEVEL] = percentile(ordered, count, 50);
    found[LOWEST_LEVEL] = percentile(ordered, count, 0);
    found[HIGH_LEVEL] = percentile(ordered, count, 90);
    found[PEAK_LEVEL] = percentile(ordered, count, 100);
    found[LOWEST_ACTIVE_LEVEL] = idle < count ? (double)ordered[idle] : 0.0;
    found[FIRST_WEEK_LEVEL] = of(mean_over(span, 0, 7));
    found[LAST_WEEK_LEVEL] = of(mean_over(span, span->days - 7, span->days));
    found[DEVIATION] = square_root(of(squares));
    found[RELATIVE_DEVIATION] = found[DEVIATION] / usual_kwh;
    found[RELATIVE_PEAK] = (found[PEAK_LEVEL] - span->mean_kwh) / usual_kwh;
    found[SKEW] = (span->mean_kwh - found[MEDIAN_LEVEL]) / (found[DEVIATION] + IDLE_KWH);
    found[REPEATED_VALUE_SHARE] = of(repeats);
}

static void measure_changes(const Span *span, double *found)
{
    Mean change = {0.0, 0}, active = {0.0, 0}, active_change = {0.0, 0}, squares = {0.0, 0};
    Mean flat = {0.0, 0}, switches = {0.0, 0};
    double surplus = 0.0;
    for (int day = 0; day < span->days; day++) {
        if (!is_read(span, day))
            continue;
        const double kwh = kwh_on(span, day), before = kwh_on(span, day - 1);
        surplus += (kwh - span->mean_kwh) / span->readings;
        found[LASTING_DROP] = larger(found[LASTING_DROP], surplus);
        found[LASTING_RISE] = larger(found[LASTING_RISE], -surplus);
        if (kwh > 0.0)
            add(&active, kwh);
        if (is_read(span, day - 1)) {
            add(&change, magnitude(kwh - before));
            add(&switches, (kwh > 0.0) != (before > 0.0));
            found[LARGEST_DAILY_DROP] = larger(found[LARGEST_DAILY_DROP], before - kwh);
        }
        if (kwh > 0.0 && before > 0.0) {
            add(&active_change, magnitude(kwh - before));
            add(&flat, magnitude(kwh - before) < SAME_KWH);
        }
    }
    const double active_kwh = of(active);
    for (int day = 0; day < span->days; day++)
        if (kwh_on(span, day) > 0.0)
            add(&squares, (kwh_on(span, day) - active_kwh) * (kwh_on(span, day) - active_kwh));
    const double deviation = square_root(of(squares));
    found[DAILY_CHANGE] = of(change);
    found[ACTIVE_DEVIATION] = deviation / (active_kwh + IDLE_KWH);
    found[ACTIVE_DAILY_CHANGE] = of(active_change) / (active_kwh + IDLE_KWH);
    found[ACTIVE_ROUGHNESS] = of(active_change) / (deviation + IDLE_KWH);
    found[FLAT_SHARE] = of(flat);
    found[ZERO_SWITCH_SHARE] = of(switches);
}

/* Marks of a stopped, bypassed or hand-read meter. */
static void measure_habits(const Span *span, double *found)
{
    Mean dips = {0.0, 0}, wholes = {0.0, 0}, tenths = {0.0, 0};
    int zeros = 0, trickles = 0, run = 0, longest = 0, leading = 0;
    for (int day = 0; day < span->days; day++) {
        const double kwh = kwh_on(span, day);
        if (kwh > 0.0) {
            add(&dips, larger(0.0, 1.0 - 2.0 * kwh / (span->mean_kwh + IDLE_KWH)));
            add(&wholes, is_near_multiple(kwh, 1.0));
            add(&tenths, is_near_multiple(kwh, 10.0));
            trickles += kwh < 0.5 - SAME_KWH;
            run = 0;
        } else if (is_read(span, day)) {
            zeros++;
            leading += !dips.count;
            longest = ++run > longest ? run : longest;
        }
    }
    found[ZERO_SHARE] = zeros / span->readings;
    found[TRICKLE_SHARE] = trickles / span->readings;
    found[DIP_SHARE] = of(dips);
    found[WHOLE_NUMBER_SHARE] = of(wholes);
    found[WHOLE_TENTH_SHARE] = of(tenths);
    found[LONGEST_ZERO_RUN_SHARE] = longest / span->readings;
    found[LEADING_ZERO_SHARE] = leading / span->readings;
    found[TRAILING_ZERO_SHARE] = run / span->readings;
}

static double covariation(const Span *span, int lag_days)
{
    double total = 0.0;
    for (int day = lag_days; day < span->days; day++)
        if (is_read(span, day) && is_read(span, day - lag_days))
            total += (kwh_on(span, day) - span->mean_kwh) * (kwh_on(span, day - lag_days) - span->mean_kwh);
    return total;
}

static void measure_rhythms(const Span *span, double *found)
{
    const double energy = covariation(span, 0) + IDLE_KWH * IDLE_KWH;
    Mean by_weekend[2] = {{0.0, 0}, {0.0, 0}}, by_half[2] = {{0.0, 0}, {0.0, 0}};
    for (int day = 0; day < span->days; day++)
        if (is_read(span, day)) {
            add(&by_weekend[(span->first_weekday + day % 7) % 7 >= 5], kwh_on(span, day));
            add(&by_half[day >= span->days - day], kwh_on(span, day));
        }
    found[CORRELATION_1_DAY] = covariation(span, 1) / energy;
    found[CORRELATION_2_DAYS] = covariation(span, 2) / energy;
    found[CORRELATION_7_DAYS] = covariation(span, 7) / energy;
    found[CORRELATION_28_DAYS] = covariation(span, MONTH_DAYS) / energy;
    found[CORRELATION_364_DAYS] = covariation(span, YEAR_DAYS) / energy;
    found[WEEKEND_CONTRAST] = contrast_of(by_weekend);
    found[LATE_CONTRAST] = contrast_of(by_half);
}

static void measure_gaps(const Span *span, double *found)
{
    Mean gaps = {0.0, 0}, starts = {0.0, 0};
    for (int day = 0, run = 0; day < span->days; day++) {
        run = is_read(span, day) ? 0 : run + 1;
        add(&gaps, run > 0);
        if (is_read(span, day - 1))
            add(&starts, run > 0);
        found[LONGEST_GAP_DAYS] = larger(found[LONGEST_GAP_DAYS], run);
    }
    found[SPAN_DAYS] = span->days;
    found[GAP_SHARE] = of(gaps);
    found[GAP_START_SHARE] = of(starts);
}

/* A month counts if it has a week of readings, and is set against the latest such month. */
static void measure_months(const Span *span, double *found)
{
    const double usual_kwh = span->mean_kwh + IDLE_KWH;
    Mean squares = {0.0, 0}, steps = {0.0, 0}, year_steps = {0.0, 0}, year_sizes = {0.0, 0};
    double latest_kwh = 0.0;
    for (int first = 0; first < span->days; first += MONTH_DAYS) {
        const Mean month = mean_over(span, first, first + MONTH_DAYS);
        const Mean year_ago = mean_over(span, first - YEAR_DAYS, first - YEAR_DAYS + MONTH_DAYS);
        const double kwh = of(month), swing = kwh - span->mean_kwh, step = contrast(kwh, latest_kwh);
        if (month.count < 7)
            continue;
        if (squares.count) {
            add(&steps, magnitude(step));
            found[LARGEST_MONTHLY_DROP] = larger(found[LARGEST_MONTHLY_DROP], -step);
            found[LARGEST_MONTHLY_RISE] = larger(found[LARGEST_MONTHLY_RISE], step);
        }
        if (year_ago.count >= 7) {
            add(&year_steps, contrast(kwh, of(year_ago)));
            add(&year_sizes, magnitude(contrast(kwh, of(year_ago))));
        }
        add(&squares, swing * swing);
        found[QUIETEST_MONTH_SHORTFALL] = larger(found[QUIETEST_MONTH_SHORTFALL], -swing / usual_kwh);
        found[LAST_MONTH_CONTRAST] = contrast(latest_kwh = kwh, span->mean_kwh);
    }
    found[MONTHLY_DEVIATION] = square_root(of(squares)) / usual_kwh;
    found[MONTHLY_CHANGE] = of(steps);
    found[YEARLY_CONTRAST] = of(year_steps);
    found[YEARLY_CHANGE] = of(year_sizes);
}

static double position_in(const Range *range, double value)
{
    const double above_low = smaller(larger(value, range->low), range->high) - range->low;
    if (range->knee == 0.0)
        return above_low / (range->high - range->low);
    return logarithm(1.0 + above_low / range->knee) / logarithm(1.0 + (range->high - range->low) / range->knee);
}

int ${name}_features(const float *kwh, int days, int first_weekday, float *scratch, float *features)
{
    Span span = {kwh, days > 0 ? days : 0, (first_weekday % 7 + 7) % 7, 1.0, 0.0};
    double found[STATISTICS];
    for (; span.days && !is_read(&span, 0); span.kwh++, span.days--)
        span.first_weekday = (span.first_weekday + 1) % 7;
    while (span.days && !is_read(&span, span.days - 1))
        span.days--;
    const Mean all = mean_over(&span, 0, span.days);
    span.readings = larger(all.count, 1.0);
    span.mean_kwh = of(all);
    for (int i = 0; i < STATISTICS; i++)
        found[i] = 0.0;
    measure_levels(&span, scratch, found);
    measure_changes(&span, found);
    measure_habits(&span, found);
    measure_rhythms(&span, found);
    measure_gaps(&span, found);
    measure_months(&span, found);
    for (int i = 0; i < STATISTICS; i++) {
        const double position = position_in(&ranges[i], found[i]);
        *features++ = (float)(2.0 * position - 1.0);
        for (int bin = 1; bin <= ranges[i].bins; bin++)
            *features++ = (float)larger(0.0, 1.0 - magnitude(position * (ranges[i].bins + 1) - bin) / BIN_REACH);
    }
    return all.count;
}
