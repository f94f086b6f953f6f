kernel void scale(global const float *x, float offset, global float *out) {
    size_t i = get_global_id(0);
    out[i] = x[i] * FACTOR + offset;
}
