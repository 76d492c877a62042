/* A value is a whole number of steps of its tensor's scale. The arithmetic is that of TensorFlow Lite Micro. */
typedef struct {
    int inputs, outputs;  /* Rows are padded with zeros to a multiple of four inputs. */
    const int8_t *matrix; /* A row for each output. */
    const int32_t *bias;
    int32_t multiplier;   /* A sum is scaled by multiplier / 2^(31 + shift). */
    int shift;
    float scale;          /* Of the outputs. */
    int least, most;      /* Their steps saturate here. A least of 0 is a ReLU. */
} Layer;

$tables

/* Between layers a value is held in 16 bits, at PLACE(its index). */
#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
#include <arm_acle.h>

/* SXTB16 widens bytes 0 and 2 of a word, or 1 and 3 once rotated, so the middle two of four swap. */
#define PLACE(i) (((i) & ~3) | ((i) & 1) << 1 | ((i) & 2) >> 1)

static int32_t add_products(const int8_t *weights, const int16_t *values, int count)
{
    int32_t sum = 0;
    const int8_t *end = weights + count;
    do {
        uint32_t four, even, odd;
        __builtin_memcpy(&four, weights, 4);
        __builtin_memcpy(&even, values, 4);
        __builtin_memcpy(&odd, values + 2, 4);
        sum = __smlad(__sxtb16(four), even, sum);
        sum = __smlad(__sxtb16(four >> 8), odd, sum);
        values += 4;
    } while ((weights += 4) != end);
    return sum;
}
#else
#define PLACE(i) (i)

static int32_t add_products(const int8_t *weights, const int16_t *values, int count)
{
    int32_t sum = 0;
    for (int i = 0; i < count; i++)
        sum += (int32_t)weights[i] * values[i];
    return sum;
}
#endif

#define PRODUCTS_IN_32_BITS 512

static int16_t saturated(int64_t steps, int least, int most)
{
    return (int16_t)(steps < least ? least : steps > most ? most : steps);
}

#if BITS == 8
/* It rounds twice: halves go up in the product, and away from zero in the shift. */
static int64_t rescaled(int64_t sum, const Layer *layer)
{
    const int64_t product = sum * layer->multiplier, one = (int64_t)1 << 31;
    const int32_t high = (int32_t)((product + (product >= 0 ? one / 2 : 1 - one / 2)) / one);
    const uint32_t half = ((uint32_t)1 << layer->shift) >> 1;
    const int32_t size = (int32_t)(((uint32_t)(high < 0 ? -high : high) + half) >> layer->shift);
    return high < 0 ? -size : size;
}
#else
/* The multiplier is cut to 16 bits, and halves go up. */
static int64_t rescaled(int64_t sum, const Layer *layer)
{
    const int32_t multiplier = layer->multiplier < 0x7FFF0000 ? (layer->multiplier + 0x8000) >> 16 : 0x7FFF;
    const int shift = 15 + layer->shift;
    const int64_t product = sum * multiplier + ((int64_t)1 << (shift - 1));
    return product < 0 ? ~(~product >> shift) : product >> shift;
}
#endif

static int32_t nearest(float steps) /* Halves go away from zero, and NaN to zero. */
{
    const float within = steps > 1e5f ? 1e5f : steps < -1e5f ? -1e5f : steps == steps ? steps : 0.0f;
    const int32_t twice = (int32_t)(2.0f * within);
    return (twice + (twice < 0 ? -1 : 1)) / 2;
}

static void run_network(const float *inputs, float *outputs, float *representation)
{
    int16_t buffers[2][WIDEST];
    for (int i = 0; i < WIDEST; i++)
        buffers[0][i] = buffers[1][i] = 0;
    for (int i = 0; i < ${NAME}_INPUTS; i++)
        buffers[0][PLACE(i)] =
            saturated(nearest((inputs[i] - centre[i]) * gain[i] / INPUT_SCALE), INPUT_MIN, INPUT_MAX);
    for (int depth = 0; depth < LAYERS; depth++) {
        const Layer *layer = &layers[depth];
        float *real = depth == LAYERS - 1 ? outputs : depth == LAYERS - 2 ? representation : 0;
        for (int o = 0; o < layer->outputs; o++) {
            const int8_t *row = layer->matrix + (long)o * layer->inputs;
            int64_t sum = layer->bias[o];
            for (int i = 0, left = layer->inputs; left > 0; i += PRODUCTS_IN_32_BITS, left -= PRODUCTS_IN_32_BITS)
                sum += add_products(row + i, buffers[depth % 2] + i,
                                    left < PRODUCTS_IN_32_BITS ? left : PRODUCTS_IN_32_BITS);
            const int16_t steps = saturated(rescaled(sum, layer), layer->least, layer->most);
            buffers[(depth + 1) % 2][PLACE(o)] = steps;
            if (real)
                real[o] = layer->scale * (float)steps;
        }
    }
}
