__device__ int bias = 100;
static __device__ __noinline__ int own(int value)
{
    return value * 3;
}
__device__ int shifted(int value)
{
    return own(value) + bias;
}
