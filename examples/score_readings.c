/* From daily readings to a score, with no Wattveil installed.
 *
 *     wattveil export study/model.npz --format c-int8 --out detector.c
 *     cc -I. examples/score_readings.c detector.c -o score
 *     ./score 2 8.1 7.9 nan 8.4 0 0 0      (the first day's weekday, 0 for Monday; then each day's kWh)
 */
#include <stdio.h>
#include <stdlib.h>

#include "detector.h"

#define MAX_DAYS 1034

int main(int count, char **words)
{
    static float kwh[MAX_DAYS], scratch[MAX_DAYS], features[DETECTOR_INPUTS];
    const int days = count - 2;
    float score;
    if (days < 1 || days > MAX_DAYS) {
        fprintf(stderr, "usage: %s WEEKDAY KWH...\n", words[0]);
        return 2;
    }
    for (int day = 0; day < days; day++)
        kwh[day] = strtof(words[2 + day], NULL);
    const int readings = detector_features(kwh, days, atoi(words[1]), scratch, features);
    detector_run(features, &score, NULL);
    printf("score %.6f flag %d\n", score, readings > 0 && score >= DETECTOR_THRESHOLD);
    return 0;
}
